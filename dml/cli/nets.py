def nets() -> None:
    """List the nets that --nets can name."""
    from dml.nets import FAMILIES, NETS

    width = max(map(len, NETS)) + 2
    print("Families, which pick a net to suit the images:")
    for name, family in FAMILIES.items():
        print(f"  {name:{width}}{family}")
    print("\nNets (* can start from ImageNet weights, with init: imagenet):")
    for name, net in NETS.items():
        print(f"  {name + '*' * net.pretrained:{width}}{net.summary}")
    print(
        f"\nPretrained backbones:\n  {'hf://OWNER/MODEL':{width}}such as hf://timm/resnet18.a1_in1k"
    )
    print(f"\nYour own Keras model:\n  {'module:function':{width}}function(input_shape, classes)")
