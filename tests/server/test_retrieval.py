"""Three real models against transformers, and question answering with LangChain."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import openai
import pytest
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from serving import ROOT, Server, fetch, run, serve

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FIXTURES = ROOT / "fixtures/retrieval"
TEXTS = json.loads((FIXTURES / "texts.json").read_text(encoding="utf-8"))
NOTES = [
    "The night train to Lisbon leaves from platform 4.",
    "Marta's cat is called Biscuit.",
    "Bees store honey in the wax cells of the comb.",
    "The office printer is on the second floor.",
]


def recorded(name: str) -> np.ndarray:
    path = FIXTURES / f"{name.split('/')[1]}.transformers.f32"
    return np.fromfile(path, "<f4").reshape(len(TEXTS), -1)


@pytest.fixture(scope="module")
def server(smollm2_folder: str) -> Iterator[Server]:
    others = [word for name in (MINILM, E5, RERANKER) for word in ("--model", name)]
    with serve("--model", smollm2_folder, *others) as server:
        yield server


@pytest.fixture
def client(server: Server) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


@pytest.mark.parametrize("name", [MINILM, E5])
def test_vectors_agree_with_transformers(client: openai.OpenAI, name: str) -> None:
    def embed(**more: str) -> np.ndarray:
        data = client.embeddings.create(model=name, input=TEXTS, **more).data
        return np.float32([item.embedding for item in data])

    # Unless it is told otherwise, the client asks for base64.
    found = embed()
    as_floats = embed(encoding_format="float")
    expected = recorded(name)
    assert found.tobytes() == as_floats.tobytes()
    assert (found * expected).sum(1).min() >= 0.9999
    assert list(np.argsort(found @ found[0])) == list(
        np.argsort(expected @ expected[0])
    )


@pytest.mark.parametrize("name", [MINILM, E5])
def test_q8_0_stays_close(name: str, tmp_path: Path) -> None:
    model, texts, out = (str(tmp_path / it) for it in ("q8.gguf", "in.jsonl", "v.npy"))
    Path(texts).write_text("\n".join(map(json.dumps, TEXTS)))
    run("convert", "--model", name, "--type", "q8_0", "--out", model).check_returncode()
    run("embed", "--model", model, "--file", texts, "--out", out).check_returncode()
    assert (np.load(out) * recorded(name)).sum(1).min() >= 0.999


def assert_ranks_as_transformers(
    server: Server, name: str, least_cosine: float
) -> None:
    body = {"model": name, "query": TEXTS[0], "documents": TEXTS}
    results = json.load(fetch(f"{server.url}/v1/rerank", body))["results"]
    order = [it["index"] for it in results]
    found = np.array([it["logit"] for it in results])
    expected = recorded(RERANKER)[order, 0]
    cosine = found @ expected / np.linalg.norm(found) / np.linalg.norm(expected)
    assert cosine >= least_cosine
    assert list(expected) == sorted(recorded(RERANKER)[:, 0], reverse=True)


def test_the_ranking_agrees_with_transformers(server: Server) -> None:
    assert_ranks_as_transformers(server, RERANKER, 0.9999)


def test_the_ranking_survives_q8_0(tmp_path: Path) -> None:
    model = str(tmp_path / "q8.gguf")
    run(
        "convert", "--model", RERANKER, "--type", "q8_0", "--out", model
    ).check_returncode()
    with serve("--model", model, "--alias", "q8") as server:
        assert_ranks_as_transformers(server, "q8", 0.999)


def test_langchain_answers_from_the_right_note(
    server: Server, client: openai.OpenAI
) -> None:
    address = {"base_url": f"{server.url}/v1", "api_key": "none", "max_retries": 0}
    embeddings = OpenAIEmbeddings(
        model=MINILM, check_embedding_ctx_length=False, **address
    )
    index = InMemoryVectorStore.from_texts(NOTES, embeddings)
    question = "What is the name of Marta's pet?"
    [note] = index.as_retriever(search_kwargs={"k": 1}).invoke(question)
    assert note.page_content == NOTES[1]

    chat = ChatOpenAI(
        model=client.models.list().data[0].id, temperature=0, max_tokens=30, **address
    )
    assert "Biscuit" in chat.invoke(f"{note.page_content}\n\n{question}").content


def test_openais_own_ids_get_advice(client: openai.OpenAI) -> None:
    with pytest.raises(
        openai.BadRequestError, match="check_embedding_ctx_length=False"
    ):
        client.embeddings.create(model=MINILM, input=[[33, 5633, 3637, 100000]])
