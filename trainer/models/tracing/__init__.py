"""From the buyer's own torch model to a graph, on the buyer's own machine.

The model runs on made-up rows while each torch call is written down as graph nodes. Python's part of `forward`
(loops, shape arithmetic, branches on shapes) therefore works as written, and is not in the graph.
"""
