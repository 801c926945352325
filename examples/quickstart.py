"""Runs Python in a sandbox, and shows a refusal."""

from cagekit import Sandbox

with Sandbox(memory="512MiB", network=[]) as sb:
    sb.files.write("main.py", "print(6 * 7)")
    print(sb.run("python3 main.py", check=True).stdout, end="")

    fetch = "import urllib.request; urllib.request.urlopen('https://example.com')"
    for denial in sb.run(["python3", "-c", fetch]).denials:
        print(denial)
    for protection, status in sb.enforcement.items():
        print(f"{protection:18} {status.level:12} {status.detail}")
