"""`dml nets`, which lists what `--nets` can name."""

NAME_COLUMN = 22  # characters


def nets() -> None:
    """List the nets that --nets can name."""
    from dml.nets import FAMILIES, NETS, find
    from dml.nets.parameter_counts import PARAMETER_COUNTS, WIDTHS

    print("Families, which pick a net to suit the size and number of the images:")
    for name, family in FAMILIES.items():
        for_small, for_large = family.describe()
        _print_row(name, for_small)
        _print_row("", for_large)

    print("\nNets (* can start from ImageNet weights, with init: imagenet):")
    for name, net in NETS.items():
        _print_row(f"{name}*" if net.pretrained else name, net.summary)

    print("\nThese take a width in percent, as in resnet10_050. Millions of parameters:")
    _print_row("", "   ".join(f"_{width}".rjust(5) for width in WIDTHS))
    for name, counts in PARAMETER_COUNTS.items():
        marks = ["*" if find(f"{name}_{width}", (32, 32)).pretrained else " " for width in WIDTHS]
        cells = [f"{count / 1e6:5.2f}{mark}" for count, mark in zip(counts, marks, strict=True)]
        _print_row(name, "  ".join(cells))

    print("\nPretrained backbones:")
    _print_row("hf://OWNER/MODEL", "such as hf://timm/resnet18.a1_in1k")
    print("\nYour own Keras model:")
    _print_row("module:function", "function(input_shape, classes)")


def _print_row(name: str, text: str) -> None:
    print(f"  {name:{NAME_COLUMN}}{text}".rstrip())
