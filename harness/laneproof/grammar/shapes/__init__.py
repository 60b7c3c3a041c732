"""A JSON Schema as the shapes that its values can take, and texts made to fit them.

Shapes may allow more than the schema does, never less. So a bound on them is a proof, while a
text made from them is only a candidate until the validator has passed it.
"""
