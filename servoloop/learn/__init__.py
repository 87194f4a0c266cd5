"""The learning algorithms, the parts that they share, and the loop that trains them."""
