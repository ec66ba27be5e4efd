"""Each SDK against each kind of scripted step, with no model and no recording."""

import json

import anthropic
import ollama
import openai
import pytest

USER = [{"role": "user", "content": "Weather?"}]


class Chat:
    def __init__(self, **options):
        self.client = openai.OpenAI(api_key="none", **options).chat.completions

    def words(self):
        with self.client.stream(model="m", messages=USER, stream_options={"include_usage": True}) as stream:
            yield from (event.delta for event in stream if event.type == "content.delta")

    def tools(self):
        with self.client.stream(model="m", messages=USER) as stream:
            answers = [stream.get_final_completion(), self.client.create(model="m", messages=USER)]
        calls = [answer.choices[0].message.tool_calls[0].function for answer in answers]
        return [(call.name, json.loads(call.arguments)) for call in calls]


class Responses:
    def __init__(self, **options):
        self.client = openai.OpenAI(api_key="none", **options).responses

    def words(self):
        with self.client.stream(model="m", input=USER) as stream:
            yield from (event.delta for event in stream if event.type == "response.output_text.delta")

    def tools(self):
        with self.client.stream(model="m", input=USER) as stream:
            answers = [stream.get_final_response(), self.client.create(model="m", input=USER)]
        return [(answer.output[-1].name, json.loads(answer.output[-1].arguments)) for answer in answers]


class Messages:
    def __init__(self, **options):
        self.client = anthropic.Anthropic(api_key="none", **options).messages

    def words(self):
        with self.client.stream(model="m", messages=USER, max_tokens=9) as stream:
            yield from stream.text_stream

    def tools(self):
        with self.client.stream(model="m", messages=USER, max_tokens=9) as stream:
            answers = [stream.get_final_message(), self.client.create(model="m", messages=USER, max_tokens=9)]
        return [(answer.content[-1].name, answer.content[-1].input) for answer in answers]


class Ollama:
    """Its SDK never retries, so this does."""

    def __init__(self, max_retries=2, **options):
        self.client, self.retries = ollama.Client(**options), max_retries

    def words(self):
        try:
            yield from (part.message.content for part in self.client.chat("m", USER, stream=True))
        except ollama.ResponseError as error:
            if error.status_code != 429 or self.retries == 0:
                raise
            self.retries -= 1
            yield from self.words()

    def tools(self):
        parts = [*self.client.chat("m", USER, stream=True), self.client.chat("m", USER)]
        return [(it.function.name, it.function.arguments) for part in parts for it in part.message.tool_calls or []]


pytestmark = pytest.mark.parametrize("sdk", [Chat, Responses, Messages, Ollama])


def test_retries(sdk, tapstone_script, tapstone_calls):
    tapstone_script.fail(429, retry_after=0.01, times=2).answer("It is sunny.")
    assert "".join(sdk().words()) == "It is sunny."
    assert [call.status for call in tapstone_calls] == [429, 429, 200]


def test_shows_the_message(sdk, tapstone_script):
    tapstone_script.fail(503, message="try tomorrow", times=None)
    with pytest.raises(Exception, match="try tomorrow"):
        list(sdk(max_retries=0).words())


def test_times_out(sdk, tapstone_script):
    tapstone_script.delay(60)
    with pytest.raises(Exception, match="timed out"):
        list(sdk(timeout=1, max_retries=0).words())


def test_sees_a_cut(sdk, tapstone_script):
    tapstone_script.cut(2, "It is sunny today.")
    got = []
    with pytest.raises(Exception, match="incomplete chunked read|Connection error"):
        got.extend(sdk().words())
    assert "".join(got) == "It is "


def test_runs_a_tool(sdk, tapstone_script):
    tapstone_script.call_tool("weather", {"city": "Zürich"}, text="Let me look.", times=2)
    assert sdk().tools() == [("weather", {"city": "Zürich"})] * 2
