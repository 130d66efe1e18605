"""Presidio's analyzer, built so that it installs no spaCy model and fetches no list of domain suffixes."""

import hashlib
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from osnip_bench import InputError, Model, PluginError, file_digest

NO_MODEL = "none"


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


class Finding(NamedTuple):
    start: int
    end: int
    type: str
    score: float


class Analyzer:
    """Presidio's analyzer for one language. Where Presidio would log an error and skip a text, this raises it."""

    def __init__(self, ner: str, language: str) -> None:
        from presidio_analyzer import AnalyzerEngine
        from presidio_analyzer.predefined_recognizers import EmailRecognizer
        from tldextract import TLDExtract

        self._language = language
        self._errors: list[BaseException] = []
        with _quiet():
            nlp_engine = _nlp_engine(ner, language, self._errors)
            self._engine = AnalyzerEngine(nlp_engine=nlp_engine, supported_languages=[language])
        bundled = TLDExtract(suffix_list_urls=(), cache_dir=None)
        for recognizer in self._engine.registry.recognizers:
            if isinstance(recognizer, EmailRecognizer):
                vars(recognizer)["validate_result"] = lambda address: bundled(address).fqdn != ""
        self.types: list[str] = self._engine.get_supported_entities(language)

    def find(self, text: str, types: list[str] | None, threshold: float) -> tuple[Finding, ...]:
        if not text.strip():
            return ()
        self._errors.clear()
        with _noting_timeouts(self._errors):
            results = self._engine.analyze(text, self._language, types, score_threshold=threshold)
        if self._errors:
            raise self._errors.pop()
        return tuple(Finding(result.start, result.end, result.entity_type, result.score) for result in results)


@contextmanager
def _noting_timeouts(errors: list[BaseException]) -> Iterator[None]:
    """A pattern that ran out of time shows only in Presidio's log. That may quote the text, so none of it is shown."""
    logger, outer = logging.getLogger("presidio-analyzer"), sys.exception()

    def note(record: logging.LogRecord) -> bool:
        if isinstance(error := sys.exception(), TimeoutError) and error is not outer:
            errors.append(error)
        return False

    level = logger.level
    logger.setLevel(logging.WARNING)
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
        logger.setLevel(level)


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


def _nlp_engine(ner: str, language: str, errors: list[BaseException]) -> Any:
    """With Presidio's own settings for that kind of model. Its `load` is never called, as that runs pip."""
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
    nlp = _spacy_model(source, language) if _is_spacy(ner) else _tokenizer(language)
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
        component = nlp.add_pipe(FACTORY_NAME, config=pipe | {"spans_key": engine.entity_key})
        component.pipeline = _watched(component.pipeline, errors)
    engine.nlp = {language: nlp}
    return engine


def _spacy_model(source: str, language: str) -> Any:
    import spacy

    nlp = spacy.load(source)
    if nlp.lang not in (language, "xx"):  # which is spaCy's code for several languages
        raise InputError(
            f"ner={source} is a model of the language '{nlp.lang}', and not of '{language}'. Give another, or "
            f"language={nlp.lang}."
        )
    return nlp


def _tokenizer(language: str) -> Any:
    import spacy

    try:
        return spacy.blank(language)
    except ImportError as error:
        cause = "has no such language. Give a code such as en, de or es" if "E048" in str(error) else f"says: {error}"
        raise InputError(f"Presidio cannot read language={language}, as spaCy {cause.rstrip('.')}.") from None


def _watched(tagger: Any, errors: list[BaseException]) -> Callable[[Any], Any]:
    """Make a pipeline of transformers read in windows that fit its model, and note the errors that Presidio catches."""
    # The pipeline takes its window from the tokenizer, and many state none.
    if positions := getattr(tagger.model.config, "max_position_embeddings", None):
        table = getattr(getattr(tagger.model.base_model, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)  # RoBERTa counts its positions from after this one
        window = positions if padding is None else positions - padding - 1
        tagger.tokenizer.model_max_length = min(tagger.tokenizer.model_max_length, window)

    def require_finite(model: Any, inputs: Any, output: Any) -> None:
        if not output[0].isfinite().all():  # which would read as no entity
            raise PluginError("The tagger of the defense 'presidio' gave scores that are not finite. Check ner=.")

    def tag(text: Any) -> Any:
        try:
            return tagger(text)
        except Exception as error:
            errors.append(error)
            raise

    tagger.model.register_forward_hook(require_finite)
    return tag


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
