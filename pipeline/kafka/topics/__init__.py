"""A stream's topics: their names, their partition counts, and creating them."""
