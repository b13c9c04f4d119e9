"""Reading and writing a plant's tags. Each protocol's library is imported only when it is used."""
