# Nested lists, tuples, dictionaries and dataclasses, taken apart and put together again.
# A structure is None for a leaf; otherwise the container's type, its keys if it has any, and its children.


def flatten(tree):
    """Returns the leaves and the structure."""
    cdef list leaves = []
    return leaves, take_apart(tree, leaves, False, 0)


def unflatten(structure, leaves):
    return put_together(structure, iter(leaves))


cdef int MAX_DEPTH = 200


cdef inline bint has_identity(value) except -1:
    """Whether the value equals nothing but itself, as an ordinary object does."""
    return type(value).__eq__ is object.__eq__


cdef dict fields_of(record):
    from dataclasses import fields

    names = [field.name for field in fields(record)]
    # A flag that was set on the instance, and is not a field, must survive being taken apart too.
    for name, value in getattr(record, "__dict__", {}).items():
        hides_a_default = hasattr(type(record), name) and not hasattr(getattr(type(record), name), "__get__")
        if name not in names and (hides_a_default or isinstance(value, (bool, int, float, str))):
            names.append(name)
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


cdef object take_apart(tree, list leaves, bint keep_objects, int depth):
    """With `keep_objects`, a dataclass that compares by identity is a leaf like any other object."""
    if type(tree) is not Tensor and type(tree) is not Input:
        if depth > MAX_DEPTH:
            raise ValueError(f"containers may nest at most {MAX_DEPTH} deep, and must not hold themselves")
        if isinstance(tree, (list, tuple)):
            return type(tree), None, take_each_apart(tree, leaves, keep_objects, depth)
        if isinstance(tree, dict):
            return dict, tuple(tree), take_each_apart(tree.values(), leaves, keep_objects, depth)
        if hasattr(type(tree), "__dataclass_fields__") and not (keep_objects and has_identity(tree)):
            fields, inner = fields_of(tree), []
            children = take_each_apart(fields.values(), inner, keep_objects, depth)
            if any([hasattr(leaf, "__array__") or isinstance(leaf, (Operand, Input)) for leaf in inner]):
                leaves += inner
                return type(tree), tuple(fields), children
    leaves.append(tree)
    return None


cdef tuple take_each_apart(children, list leaves, bint keep_objects, int depth):
    return tuple([take_apart(child, leaves, keep_objects, depth + 1) for child in children])


cdef object put_together(structure, leaves):
    if structure is None:
        return next(leaves)
    kind, keys, children = <tuple?>structure
    cdef list items = [put_together(child, leaves) for child in <tuple?>children]
    if kind is list:
        return items
    if kind is tuple:
        return tuple(items)
    if keys is None:
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    if kind is dict:
        return dict(zip(keys, items))
    # The fields have been through __init__ and __post_init__ once already.
    record = object.__new__(kind)
    for key, item in zip(keys, items):
        object.__setattr__(record, key, item)
    return record


def leaves_like(structure, tree):
    """The leaves of `tree`, with those of its dictionaries in the order that `structure` gives their keys."""
    if structure is not None and structure[1] is not None and hasattr(type(tree), "__dataclass_fields__"):
        tree = fields_of(tree)
    if structure is None or not isinstance(tree, (list, tuple, dict)) or len(tree) != len(structure[2]):
        return flatten(tree)[0]
    _, keys, children = structure
    if isinstance(tree, dict):
        if set(tree) != set(keys or ()):
            raise ValueError(f"expected the keys {list(keys or ())}, not {list(tree)}")
        tree = [tree[key] for key in keys or ()]
    return [leaf for child, item in zip(children, tree) for leaf in leaves_like(child, item)]
