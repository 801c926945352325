// The suite cannot send a token, so its requests pass through a proxy that adds one.
import { once } from "node:events";
import http from "node:http";
import { pipeline } from "node:stream";

/**
 * Starts a proxy to the server at `port` on loopback. It leaves `Host` and `Origin` as they are,
 * because the scenario about DNS rebinding tests what the server does with them.
 */
export async function startProxy(port, token) {
  const proxy = http.createServer((request, response) => {
    const upstream = http.request({
      host: "127.0.0.1",
      port,
      method: request.method,
      path: request.url,
      headers: { ...request.headers, authorization: `Bearer ${token}` },
      agent: false,
    });
    upstream.on("response", (answer) => {
      response.writeHead(answer.statusCode, answer.rawHeaders);
      // An event stream may stay silent, and its client waits for the headers.
      response.flushHeaders();
      // If either side drops a stream, `pipeline` closes the other, so nothing is left to do.
      pipeline(answer, response, () => {});
    });
    // The proxy never invents a response, which a scenario could take for the server's refusal.
    upstream.on("error", () => response.destroy());
    response.on("close", () => upstream.destroy());
    request.pipe(upstream);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  return proxy;
}
