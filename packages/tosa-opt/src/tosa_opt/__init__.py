"""From TOSA to better TOSA: layout, padding and tiling; and what a back end is."""
