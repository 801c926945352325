"""A model for smolagents that answers with the code that it is given."""

from smolagents import ChatMessage, Model


class ScriptedModel(Model):
    """Answers with each piece of code in turn, and keeps the last messages that it was sent."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = iter(steps)

    def generate(self, messages, **options):
        self.messages = messages
        return ChatMessage(role="assistant", content=f"<code>\n{next(self.steps)}\n</code>")

    def parts(self, kind):
        contents = [message.content for message in self.messages if message.role != "assistant"]
        return [part[kind] for content in contents for part in content if part["type"] == kind]
