"""A reader for each file format. Each gives the rows of its source as `RawSteps`."""
