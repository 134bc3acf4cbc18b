"""The experiments behind the shipped results: what is run, its records, and the tables made from them."""
