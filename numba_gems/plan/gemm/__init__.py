"""Plans a product of two factors on one of the three main loops. Matrix products and convolutions both end here."""
