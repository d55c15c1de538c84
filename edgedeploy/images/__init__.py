"""Image inputs: preprocessing baked into the graph, and image files turned into the frames that it then takes."""
