"""What makes an integer-only file more exact than the converter alone would.

`calibration` chooses the images that fix its ranges. `equalisation` changes the Keras model before
it is converted, and `rounding` the converted file.
"""
