"""A spaCy model that knows one person and one city."""


def build(folder):
    import spacy

    nlp = spacy.blank("en")
    patterns = [{"label": "PERSON", "pattern": "Alice"}, {"label": "GPE", "pattern": "Köln"}]
    nlp.add_pipe("entity_ruler").add_patterns(patterns)
    nlp.to_disk(folder)
    return folder
