"""A LangChain model that makes the calls that it is given, and then says that it is done."""

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def scripted(*calls):
    steps = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call-{index}"}])
        for index, (name, args) in enumerate(calls)
    ]
    return ScriptedModel(messages=iter([*steps, AIMessage("done")]))


def tool_messages(state):
    assert state["messages"][-1].content == "done"
    return [message for message in state["messages"] if message.type == "tool"]
