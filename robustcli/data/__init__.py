"""A data spec becomes `Samples`, read block by block."""
