from ledger.system import cache
from projections.projector import Projected


def note_loaded_trees(monkeypatch):
    """A list that gets the name of each tree that is loaded from the projections."""
    names, decode = [], cache.decode

    def noting(*arguments):
        decoded = decode(*arguments)
        if isinstance(decoded, Projected):
            names.append(decoded.snapshot.tree.name)
        return decoded

    monkeypatch.setattr(cache, "decode", noting)
    return names
