"""Every function that one small change makes of a given one."""

import ast

BINARY = [(ast.Add, ast.Sub, ast.Mult, ast.Div), (ast.BitAnd, ast.BitOr, ast.BitXor), (ast.FloorDiv, ast.Mod)]
ORDER = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)
ALIKE = [("mean", "sum", "max", "min"), ("argmin", "argmax"), ("softmax", "log_softmax"), ("log", "log2", "exp")]
ALIKE += [("zeros", "ones"), ("argsort", "sort")]
# What a student may write in a parameter's place: the value that the notebook gives it.
USUAL = {"delta": 0.6, "k": 3, "tau": 0.5, "eta": 0.1, "lam": 0.35, "tau_u": 1, "tau_l": 0.07, "min_size": 5}


def changes(node, names):
    """What could stand in the node's place."""
    match node:
        case ast.BinOp(left, op, right):
            others = [other for kinds in BINARY if isinstance(op, kinds) for other in kinds]
            return [left, right, ast.BinOp(right, op, left), *(ast.BinOp(left, other(), right) for other in others)]
        case ast.Compare(left, _, rights):
            return [ast.Compare(left, [other()], rights) for other in ORDER]
        case ast.UnaryOp(_, operand):
            return [operand]
        case ast.Constant(bool(value)):
            return [ast.Constant(not value)]
        case ast.Constant(int(value)):
            return [ast.Constant(value + 1), ast.Constant(value - 1)]
        case ast.Name(name, ast.Load()) if name in names:
            usual = [ast.Constant(USUAL[name])] if name in USUAL else []
            return [*usual, ast.UnaryOp(ast.USub(), node), *(ast.Name(other, ast.Load()) for other in names)]
        case ast.Attribute(value, name):
            others = [other for kinds in ALIKE if name in kinds for other in kinds]
            return [value, *(ast.Attribute(value, other, ast.Load()) for other in others)]
        case ast.Subscript(value, _, ast.Load()):
            return [value]
        case ast.Tuple(items, ast.Load()):
            return [ast.Tuple(items[::-1], ast.Load())]
        case ast.Call(function, arguments, keywords):
            swapped = [*arguments[:-2], *arguments[-2:][::-1]]
            calls = ast.Call(function, swapped, keywords), ast.Call(function, arguments, keywords[1:])
            return [*calls, *arguments, *([function.value] if isinstance(function, ast.Attribute) else [])]
        case ast.While(test, body):
            return [ast.If(test, body, [])]
        case ast.If(_, body):
            return [ast.If(ast.Constant(True), body, [])]
        case ast.Assign() | ast.Expr():
            return [ast.Pass()]
    return []


def mutants(function):
    """The sources, for an ast.FunctionDef. A `while` that would never end raises StopIteration."""
    nodes = list(ast.walk(function))
    names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    names |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    sources = set()
    for parent in nodes:
        for field, held in ast.iter_fields(parent):
            children = held if isinstance(held, list) else [held]
            for i, child in enumerate(children):
                for change in changes(child, sorted(names)):
                    setattr(parent, field, [*held[:i], change, *held[i + 1 :]] if held is children else change)
                    sources.add(ast.unparse(function))
            setattr(parent, field, held)
    limit = "    rounds = iter(range(1, 40))\n    while next(rounds) and "
    return [source.replace("    while ", limit) for source in sorted(sources - {ast.unparse(function)})]
