"""A cohort of frozen teachers, whose linear heads learn from the labels and from each other.

Each backbone runs once over the images. All that follows is small matrix work on its features.
"""
