"""Models from other libraries and from files. Each library is imported only when it is named."""
