"""From an array to what the page shows of its values: slices, pictures, lines and their controls."""
