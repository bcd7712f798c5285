"""Stand-ins for what needs a GPU or a container image. They keep the originals' bad habits."""
