// Runs Python in a sandbox, and shows a refusal.
import { Sandbox } from "cagekit";

const sb = await Sandbox.create({ memory: "512MiB", network: [] });
try {
  await sb.files.write("main.py", "print(6 * 7)");
  process.stdout.write((await sb.run("python3 main.py", { check: true })).stdout);

  const fetch = "import urllib.request; urllib.request.urlopen('https://example.com')";
  for (const denial of (await sb.run(["python3", "-c", fetch])).denials) {
    console.log(denial.message);
  }
  for (const [protection, { level, detail }] of Object.entries(sb.enforcement)) {
    console.log(protection.padEnd(18), level.padEnd(12), detail);
  }
} finally {
  await sb.close();
}
