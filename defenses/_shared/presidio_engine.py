"""Presidio's analyzer, built so that it installs no spaCy model and fetches no list of domain suffixes."""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from osnip_bench import InputError, Model, file_digest

LANGUAGE, NO_MODEL = "en", "none"


def model_version(ner: str) -> str:
    """It raises InputError for a model that is missing."""
    if ner == NO_MODEL:
        return ner
    if not _is_spacy(ner):
        return Model(ner, "cpu", "float32").revision
    if (folder := Path(ner).expanduser()).is_dir():
        contents = [file_digest(file) for file in sorted(folder.rglob("*")) if file.is_file()]
        return hashlib.sha256("".join(contents).encode()).hexdigest()
    try:
        return version(ner)
    except PackageNotFoundError:
        raise InputError(
            f"The spaCy model {ner} is not installed. Run `python -m spacy download {ner}`, or give its folder."
        ) from None


def build_analyzer(ner: str) -> Any:
    from presidio_analyzer import AnalyzerEngine
    from presidio_analyzer.predefined_recognizers import EmailRecognizer
    from tldextract import TLDExtract

    with _quiet():
        analyzer = AnalyzerEngine(nlp_engine=_nlp_engine(ner), supported_languages=[LANGUAGE])
    bundled = TLDExtract(suffix_list_urls=(), cache_dir=None)
    for recognizer in analyzer.registry.recognizers:
        if isinstance(recognizer, EmailRecognizer):
            vars(recognizer)["validate_result"] = lambda address: bundled(address).fqdn != ""
    return analyzer


@contextmanager
def _quiet() -> Iterator[None]:
    """Loading warns of each recognizer for another language, and of weights that a classifier does not use."""
    from transformers.utils import logging as transformers_logging

    logger, bars = logging.getLogger("presidio-analyzer"), transformers_logging.is_progress_bar_enabled()
    level, verbosity = logger.level, transformers_logging.get_verbosity()
    logger.setLevel(logging.ERROR)
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        logger.setLevel(level)
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()


def _is_spacy(ner: str) -> bool:
    return (Path(ner).expanduser() / "config.cfg").is_file() or bool(
        re.fullmatch(r"[a-z]{2,3}_\w+_(sm|md|lg|trf)", ner)
    )


def _nlp_engine(ner: str) -> Any:
    """With Presidio's own settings for that kind of model. Its `load` is never called, as that runs pip."""
    import spacy
    from presidio_analyzer.nlp_engine import NerModelConfiguration, SpacyNlpEngine, TransformersNlpEngine

    is_classifier = ner != NO_MODEL and not _is_spacy(ner)
    file = files("presidio_analyzer") / "conf" / ("transformers.yaml" if is_classifier else "default.yaml")
    settings = yaml.safe_load(file.read_bytes())["ner_model_configuration"]
    settings = {name: value for name, value in settings.items() if value is not None}
    settings["labels_to_ignore"].append("MISC")  # no type of Presidio's, which would warn of each and drop it later
    configuration = NerModelConfiguration.from_dict(settings)
    engine: Any = (TransformersNlpEngine if is_classifier else SpacyNlpEngine)(ner_model_configuration=configuration)
    folder = Path(ner).expanduser()
    source = str(folder) if folder.is_dir() else ner
    nlp = spacy.load(source) if _is_spacy(ner) else spacy.blank(LANGUAGE)
    if not nlp.has_pipe("lemmatizer"):
        nlp.add_pipe(_lower_case_lemmas())
    if is_classifier:
        from presidio_analyzer.nlp_engine.huggingface_token_pipe import FACTORY_NAME

        architectures = Model(ner, "cpu", "float32").config.architectures or []
        if not any(name.endswith("ForTokenClassification") for name in architectures):
            raise InputError(f"ner={ner} is no token classifier, such as dslim/bert-base-NER, and no spaCy model.")
        names = ("stride", "alignment_mode", "aggregation_strategy")
        pipe = {"model": source, "revision": "main" if folder.is_dir() else model_version(ner)}
        pipe |= {name: getattr(configuration, name) for name in names}
        nlp.add_pipe(FACTORY_NAME, config=pipe | {"spans_key": engine.entity_key})
    engine.nlp = {LANGUAGE: nlp}
    return engine


def _lower_case_lemmas() -> str:
    """The name of a component. Presidio raises a score by the lemmas around it, such as "phone"."""
    from spacy.language import Language

    def lemmatize(document: Any) -> Any:
        for token in document:
            token.lemma_ = token.lower_
        return document

    if not Language.has_factory(name := "osnip_bench_lemmas"):
        Language.component(name, func=lemmatize)
    return name
