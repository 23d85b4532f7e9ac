"""Finds what is wrong with a labelled data set, from a pretrained model's features."""
