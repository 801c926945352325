// A sandbox's tools, for LangChain and LangGraph.

import { ToolMessage } from "@langchain/core/messages";
import { type StructuredToolInterface, tool, type ToolRunnableConfig } from "@langchain/core/tools";

import type { Sandbox, ToolDefinition } from "./index.js";

/** The tools that the policy allows. A refusal or a failure is a message with status `error`. */
export function tools(sandbox: Sandbox): StructuredToolInterface[] {
  return sandbox.toolDefinitions().map((definition) => adapt(sandbox, definition));
}

function adapt(sandbox: Sandbox, definition: ToolDefinition): StructuredToolInterface {
  const { name, description, inputSchema: schema } = definition;
  const call = async (args: unknown, { signal, toolCall }: ToolRunnableConfig) => {
    const json = JSON.stringify(args);
    const { text, isError, images } = await sandbox.callTool(name, json, { signal });
    // A tool that is invoked directly, not by a model, has no call to address a message to.
    if (toolCall?.id === undefined) return text;
    const imageBlocks = images.map((image) => ({
      type: "image" as const,
      mimeType: "image/png",
      data: image.toString("base64"),
    }));
    return new ToolMessage({
      name,
      tool_call_id: toolCall.id,
      status: isError ? "error" : "success",
      content: imageBlocks.length ? [{ type: "text", text }, ...imageBlocks] : text,
    });
  };
  return tool(call, { name, description, schema, verboseParsingErrors: true });
}
