"""`dml nets`, which lists what `--nets` can name."""

NAME_COLUMN = 22  # characters
WIDTHS = (25, 50, 75, 100)


def nets() -> None:
    """List the nets that --nets can name."""
    from dml.nets import FAMILIES, NETS

    print("Families, which pick a net to suit the size and number of the images:")
    for name, family in FAMILIES.items():
        by_side = [f"{net} up to {side} pixels" for side, net in family.by_side.items()]
        by_count = [f"{net} up to {count:,} images" for count, net in family.by_count.items()]
        _print_row(name, ", ".join(by_side))
        _print_row("", f"larger: {', '.join(by_count)}, then {family.largest}")
        if family.pretrained:
            by_count = [f"{net} up to {count:,} images" for count, net in family.pretrained.items()]
            _print_row("", f"pretrained: {', '.join(by_count)}, then {family.largest}")

    print("\nNets (* starts from ImageNet weights on photos, or with init: imagenet):")
    for name, net in NETS.items():
        _print_row(f"{name}*" if net.pretrained else name, net.summary)
        if weights := net.pretrained:
            part = "trained" if weights.is_whole else "some channels, trained"
            licence = f", {weights.licence}" if weights.licence else ""
            _print_row("", f"  {weights.source}: {part} at {weights.image_size} pixels{licence}")

    print("\nThese take a width in percent, as in resnet10_050. Millions of parameters:")
    _print_row("", "   ".join(f"_{width:03}".rjust(5) for width in WIDTHS))
    for name, net in NETS.items():
        if net.takes_width:
            cells = [
                f"{net.parameter_counts[width] / 1e6:5.2f}{'*' if width in net.weights else ' '}"
                for width in WIDTHS
            ]
            _print_row(name, "  ".join(cells))

    print("\nPretrained backbones:")
    _print_row("hf://OWNER/MODEL", "such as hf://timm/resnet18.a1_in1k")
    print("\nYour own Keras model:")
    _print_row("module:function", "function(input_shape, classes)")


def _print_row(name: str, text: str) -> None:
    print(f"  {name:{NAME_COLUMN}}{text}".rstrip())
