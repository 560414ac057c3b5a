tensormount-performance(7)

# NAME

x
