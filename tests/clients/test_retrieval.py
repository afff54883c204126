"""Embedding and reranking, through OpenAI's, Cohere's and LangChain's clients, and in Parquet."""

import json
import subprocess
import sys

import cohere
import numpy as np
import openai
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import BINARY, FIXTURES, REPOSITORY
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings

EXPECTED = json.loads((FIXTURES / "retrieval/expected.json").read_text())
TEXTS = EXPECTED["texts"]
VECTORS = EXPECTED["embeddings"]["embedder"]["plain"]
SCORES = 1 / (1 + np.exp(-np.array(EXPECTED["logits"]["reranker"])))
ORDER = list(np.argsort(-SCORES))
EMBEDDER = FIXTURES / "retrieval/embedder"


@pytest.fixture
def server(serve):
    others = ["--model", f"embed={EMBEDDER}", "--model", f"rerank={FIXTURES}/retrieval/reranker"]
    return serve(f"chat={FIXTURES}/qwen3.5", *others, "--precision", "f32")


def test_openai_gets_the_same_vectors_in_base64_and_as_floats(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    vectors = [item.embedding for item in client.embeddings.create(model="embed", input=TEXTS).data]
    np.testing.assert_allclose(vectors, VECTORS, atol=1e-4)
    as_floats = client.embeddings.create(model="embed", input=TEXTS[0], encoding_format="float")
    assert as_floats.data[0].embedding == vectors[0]
    with pytest.raises(openai.NotFoundError, match="use one of chat, embed, rerank"):
        client.embeddings.create(model="text-embedding-3-small", input="a")


def test_both_of_coheres_clients_rerank(server):
    for client in [cohere.Client("none", base_url=server.url), cohere.ClientV2("none", base_url=server.url)]:
        results = client.rerank(model="rerank", query=EXPECTED["query"], documents=TEXTS).results
        assert [result.index for result in results] == ORDER
        np.testing.assert_allclose([result.relevance_score for result in results], SCORES[ORDER], atol=1e-4)


def test_langchain_retrieves_and_reranks(server):
    embeddings = OpenAIEmbeddings(
        model="embed", base_url=f"{server.url}/v1", api_key="none", check_embedding_ctx_length=False
    )
    store = InMemoryVectorStore.from_texts(TEXTS, embeddings)
    assert store.similarity_search(TEXTS[2], k=1)[0].page_content == TEXTS[2]
    reranker = CohereRerank(client=cohere.ClientV2("none", base_url=server.url), model="rerank", top_n=2)
    best = reranker.compress_documents([Document(text) for text in TEXTS], EXPECTED["query"])
    assert [document.page_content for document in best] == [TEXTS[index] for index in ORDER[:2]]


def test_the_manuals_example_runs(server):
    script = REPOSITORY / "examples/answer_from_documents.py"
    printed = subprocess.check_output([sys.executable, script, server.url, "When is my refund?"], text=True)
    source, answer = printed.split("\n", 1)
    assert source.removeprefix("Source: ") in script.read_text() and answer.startswith("Answer: ")


@pytest.mark.parametrize("source", ["rows.jsonl", "arrow.parquet", "bare.parquet"])
def test_vectors_go_to_parquet_as_lists_of_a_fixed_size(tmp_path, source):
    table = pa.table({"id": [1, 2, 3, 4], "text": [*TEXTS, ""]})
    if source.endswith("jsonl"):
        (tmp_path / source).write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        pq.write_table(table, tmp_path / source, store_schema=source == "arrow.parquet")
    command = [BINARY, "embed", "--model", EMBEDDER, "--precision", "f32", source, "--out", "vectors.parquet"]
    subprocess.run(command, cwd=tmp_path, check=True)
    written = pq.read_table(tmp_path / "vectors.parquet")
    assert written.select(["id", "text"]).equals(table)
    assert written["embedding"].type == pa.list_(pa.float32(), len(VECTORS[0]))
    *vectors, empty = written["embedding"].to_pylist()
    np.testing.assert_allclose(vectors, VECTORS, atol=1e-4)
    assert empty is None
