"""The sizes of the nets that take a width, written down so that listing them builds nothing."""

WIDTHS = ("025", "050", "075", "100")

# The trainable weights at each of `WIDTHS`, on RGB images and without any classifier.
PARAMETER_COUNTS = {
    "resnet10": (309_456, 1_230_240, 2_762_352, 4_905_792),
    "resnet18": (702_096, 2_798_880, 6_290_352, 11_176_512),
    "inception_v1_lite": (172_192, 662_704, 1_503_760, 2_642_144),
    "inception_v1": (367_664, 1_410_336, 3_186_864, 5_599_904),
    "mobilenet_v1_small": (213_072, 818_592, 1_816_560, 3_206_976),
    "mobilenet_v1": (213_072, 818_592, 1_816_560, 3_206_976),
    "mobilenet_v2": (238_112, 687_680, 1_355_424, 2_223_872),
    "mobilenet_v3_small": (96_640, 272_288, 573_480, 927_008),
    "mobilenet_v3_large": (247_272, 793_224, 1_789_648, 2_971_952),
    "mobilenetv3_small": (96_640, 272_288, 573_480, 927_008),
    "mobilenetv3_large": (247_272, 793_224, 1_789_648, 2_971_952),
}
