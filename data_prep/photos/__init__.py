"""A user's images and the published sets, in the order in which they become a benchmark.

1. `folders`, `tables` or `in_memory` make a `Listing`: a row for each image, with its class and domain.
2. `index` decodes each image once, numbers the names, and finds the images that belong together.
3. `splits` chooses which rows train, validate and test.
4. `build` gathers each split's pixels, on the scale of the training images.
"""
