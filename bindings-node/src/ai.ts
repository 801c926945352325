// A sandbox's tools, for the Vercel AI SDK.

import { jsonSchema, type Tool, tool } from "ai";

import type { Sandbox, ToolDefinition, ToolResult } from "./index.js";

/** A result as plain data, which a chat's history can store. Its images are PNG, in Base64. */
export type ToolOutput = Pick<ToolResult, "text" | "details"> & { images: string[] };

/** The tools that the policy allows, by name. A refusal or a failure is a tool error. */
export function tools(sandbox: Sandbox): Record<string, Tool<object, ToolOutput>> {
  const entries = sandbox
    .toolDefinitions()
    .map((definition) => [definition.name, adapt(sandbox, definition)] as const);
  return Object.fromEntries(entries);
}

function adapt(sandbox: Sandbox, definition: ToolDefinition): Tool<object, ToolOutput> {
  return tool({
    description: definition.description,
    inputSchema: jsonSchema<object>(definition.inputSchema),
    async execute(args, { abortSignal: signal }): Promise<ToolOutput> {
      const result = await sandbox.callTool(definition.name, JSON.stringify(args), { signal });
      if (result.isError) throw new Error(result.text);
      const images = result.images.map((image) => image.toString("base64"));
      return { text: result.text, details: result.details, images };
    },
    toModelOutput({ output: { text, images } }) {
      if (images.length === 0) return { type: "text", value: text };
      const mediaType = "image/png";
      const parts = images.map((data) => ({ type: "image-data" as const, data, mediaType }));
      return { type: "content", value: [{ type: "text", text }, ...parts] };
    },
  });
}
