"""Answers a question from a few documents, with one server's three models. It needs `pip install openai cohere`."""

import sys

import cohere
import openai

DOCUMENTS = [
    "Parcels leave our warehouse within two working days.",
    "A refund goes to the card that paid, within five days of the return.",
    "Our lamps take bulbs of up to 40 watts.",
    "Returns are free for 30 days.",
]
url, question = sys.argv[1:]
client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")

# Retrieve. A query needs the model's prompt, and a document does not.
vectors = [item.embedding for item in client.embeddings.create(model="embed", input=DOCUMENTS).data]
query = client.embeddings.create(model="embed", input=question, extra_body={"prompt_name": "query"}).data[0].embedding
similarities = [sum(a * b for a, b in zip(query, vector, strict=True)) for vector in vectors]
candidates = [text for _, text in sorted(zip(similarities, DOCUMENTS, strict=True), reverse=True)[:3]]

# Rerank.
ranking = cohere.ClientV2("none", base_url=url).rerank(model="rerank", query=question, documents=candidates, top_n=1)
best = candidates[ranking.results[0].index]
print("Source:", best)

# Answer.
prompt = f"{best}\n\nAnswer from the text above: {question}"
reply = client.chat.completions.create(
    model="chat", messages=[{"role": "user", "content": prompt}], max_tokens=100, reasoning_effort="none"
)
print("Answer:", reply.choices[0].message.content)
