"""Events, the rule that cuts them into visits, and the watermark that ends those."""
