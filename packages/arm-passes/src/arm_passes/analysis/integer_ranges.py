def integer_ranges(module):
    return {}
