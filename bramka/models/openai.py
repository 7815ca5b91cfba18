"""OpenAI's two APIs: Chat Completions, which most servers imitate, and Responses."""

from bramka.core.base.data import JsonObject
from bramka.core.base.models import Request, TextStream
from bramka.models import openai_format, responses_format
from bramka.models.openai_api import Draft, OpenAIAPI
from bramka.models.rejections import Rejection

# These refuse an assistant's message without reasoning, such as one that another model wrote.
_WANT_REASONING = ("api.deepseek.com", "api.moonshot.ai", "api.moonshot.cn")


class OpenAICompatible(OpenAIAPI):
    """A model on any server that speaks OpenAI's Chat Completions, such as Ollama, vLLM, llama.cpp or Gemini.

    The usual `base_url` is `http://localhost:11434/v1` for Ollama, `http://localhost:8080/v1` for llama.cpp,
    `http://localhost:8000/v1` for vLLM, and `https://generativelanguage.googleapis.com/v1beta/openai` for Gemini.

    Servers differ, and Bramka allows for these differences:

    - Calls may have empty or repeated ids, no `index`, or the finish reason `stop`.
    - A call with malformed arguments does not run, and the model gets an error. Calls count as cut off if the usage has
      reached `max_tokens`.
    - A call's unknown fields, such as Gemini's signature, go back to that model and to no other.
    - A short line from the assistant always stands between a tool's message and a user's, as Mistral requires.
    - If the input and `max_tokens` must fit the window together, as in vLLM, a shorter reply is asked for.
    - Reasoning that is counted apart is added to the output once, and missing usage is estimated.

    Args:
        name: The model's name, as the server spells it.
        base_url: The part of the address before `/chat/completions`.
        api_key: The server's key. None is ever taken from the environment.
        max_tokens: The longest reply, reasoning included.
        images: Whether the model is shown the images that tools return.
        options: More fields for each request's body. One that is set to `None` is left out. To choose
            the field that limits the reply, give `max_tokens` or `max_completion_tokens` here.
        context_window: In tokens. By default it is looked up, which works for hosted models only.
        sees_personal_data: Whether the model may get a run that a guardrail has marked as holding personal data.
        patience: How long the model may stay unavailable before the run fails.

    Raises:
        DefinitionError: An argument has the wrong type, or `options` names a field that Bramka must set.

    Example:
        ```python
        model = OpenAICompatible("granite4", base_url="http://localhost:11434/v1", context_window=32_000)
        ```
    """

    _path = "/chat/completions"
    _reserved = ("model", "messages", "tools", "stream", "n")
    _cap_fields = ("max_tokens", "max_completion_tokens")

    def _body(self, request: Request, max_tokens: int) -> JsonObject:
        # OpenAI's newer models refuse the older name, and many other servers ignore the newer.
        cap = self._cap_field or self._cap_fields[self._host.endswith((".openai.com", ".azure.com"))]
        body = openai_format.body(request, self.name, self._takes_images)
        if self._host in _WANT_REASONING:
            for message in body["messages"]:
                if message["role"] == "assistant":
                    message.setdefault("reasoning_content", " ")
        return {cap: max_tokens, "stream_options": {"include_usage": True}, **body}

    def _draft(self, stream: TextStream | None) -> Draft:
        return openai_format.Draft(stream)

    def _advice(self, rejection: Rejection) -> str:
        if "/responses" in rejection.said:
            return "Use OpenAIResponses for this model."
        if all(name in rejection.said for name in self._cap_fields):
            return 'Choose the field in options, as in options={"max_completion_tokens": 8192}.'
        return super()._advice(rejection)


class OpenAIResponses(OpenAIAPI):
    """A model behind OpenAI's Responses API, which its newest models need in order to use tools while they reason.

    The server is asked to store nothing. The model's reasoning is kept, encrypted, with the run.

    Args:
        name: The model's name, as the server spells it.
        base_url: The part of the address before `/responses`, such as `https://api.openai.com/v1`.
        api_key: The server's key. None is ever taken from the environment.
        max_tokens: The longest reply, reasoning included.
        images: Whether the model is shown the images that tools return.
        options: More fields for each request's body. One that is set to `None` is left out.
        context_window: In tokens. By default it is looked up, which works for hosted models only.
        sees_personal_data: Whether the model may get a run that a guardrail has marked as holding personal data.
        patience: How long the model may stay unavailable before the run fails.

    Raises:
        DefinitionError: An argument has the wrong type, or `options` names a field that Bramka must set.

    Example:
        ```python
        model = OpenAIResponses("gpt-6-sol", base_url="https://api.openai.com/v1", api_key=os.environ["OPENAI_API_KEY"])
        ```
    """

    _path = "/responses"
    _reserved = (
        "model",
        "input",
        "instructions",
        "tools",
        "stream",
        "background",
        "conversation",
        "previous_response_id",
    )
    _cap_fields = ("max_output_tokens",)

    def _body(self, request: Request, max_tokens: int) -> JsonObject:
        settings = {"max_output_tokens": max_tokens, "store": False, "include": ["reasoning.encrypted_content"]}
        return settings | responses_format.body(request, self.name, self._takes_images)

    def _draft(self, stream: TextStream | None) -> Draft:
        return responses_format.Draft(stream)
