"""Single decision trees: CART and conditional inference trees, on one grower."""
