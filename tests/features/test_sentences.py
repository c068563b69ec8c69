import shutil

import numpy as np
import pandas as pd
import pytest

import automl
from automl.errors import StorageError
from automl.features import sentences

pytest.importorskip("tokenizers", reason="needs the text extra")

ANIMALS = "dog cat horse rabbit tiger sheep goat wolf lion mouse zebra monkey fox deer cow pig"
FOODS = (
    "bread soup cheese pasta rice cake salad pizza butter yogurt pie stew toast jam noodles tart"
)
QUICK = {"families": ["linear"], "max_trials": 1, "workers": 1, "quiet": True}


def notes(words):
    """Each sentence frame occurs equally in both classes, so only the noun tells them apart."""
    frames = [
        f"{who} {verb} the {{}} {when}"
        for who in ("we", "they", "she")
        for verb in ("saw", "liked")
        for when in ("on monday", "last week")
    ]
    return pd.DataFrame(
        [
            (frame.format(noun), kind)
            for kind, nouns in (("animal", ANIMALS), ("food", FOODS))
            for noun in nouns.split()[words]
            for frame in frames
        ],
        columns=["note", "y"],
    )


def sweep(folder, **options):
    table = notes(slice(10))
    return automl.sweep(table, "y", out=folder, types={"note": "text"}, **QUICK | options)


@pytest.fixture
def unloaded():
    sentences._load.cache_clear()
    yield
    sentences._load.cache_clear()


def test_unseen_words_are_understood_only_with_sentence_embeddings(tmp_path):
    rows = notes(slice(10, None))
    sweep(tmp_path / "auto")
    model, plain = automl.load(tmp_path / "auto"), sweep(tmp_path / "no", embeddings="never").model
    assert (model.predict(rows) == rows["y"]).mean() > 0.9
    assert (plain.predict(rows) == rows["y"]).mean() < 0.8
    for old in (model, plain):
        new = automl.retrain(old, notes(slice(8)), workers=1).model
        assert new.encoder.embedded == old.encoder.embedded


def test_a_sentence_alone_is_embedded_as_in_a_batch_and_a_blank_is_zero():
    embedder, texts = sentences.SentenceEmbedder(32), ["a short one", "", "long " * 5000, "犬"]
    together = embedder.encode(texts).toarray()
    sentences._embed.cache_clear()
    np.testing.assert_array_equal(together, [embedder.encode([t]).toarray()[0] for t in texts])
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), [1, 0, 1, 1], atol=1e-6)


def test_sentence_weights_come_from_a_folder_and_are_checked(tmp_path, monkeypatch, unloaded):
    from huggingface_hub import hf_hub_download

    (tmp_path / "onnx").mkdir()
    for name in sentences.FILES:
        source = hf_hub_download(sentences.REPOSITORY, name, revision=sentences.REVISION)
        shutil.copy(source, tmp_path / name)
    monkeypatch.setenv(sentences.FOLDER_VARIABLE, str(tmp_path))
    assert sentences.SentenceEmbedder(32).encode(["a dog"]).nnz == sentences.DIMENSIONS
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(StorageError, match=r"tokenizer\.json is not the file"):
        sentences.SentenceEmbedder(16).encode(["a dog"])


def test_without_sentence_weights_a_sweep_goes_on_unless_told(
    tmp_path, monkeypatch, unloaded, capfd
):
    monkeypatch.setenv(sentences.FOLDER_VARIABLE, str(tmp_path / "absent"))
    assert not sweep(tmp_path / "auto").model.encoder.embedded
    assert "No sentence embeddings for 'note'" in capfd.readouterr().err
    with pytest.raises(StorageError, match="AUTOML_TEXT_MODEL"):
        sweep(tmp_path / "always", embeddings="always")
