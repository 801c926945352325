--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: cagekit_audit; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.cagekit_audit (
    line text NOT NULL,
    seq bigint GENERATED ALWAYS AS (("substring"("left"(line, 64), '"seq":([0-9]+)'::text))::bigint) STORED NOT NULL,
    sandbox text GENERATED ALWAYS AS ("substring"("left"(line, 512), '"sandbox":"([^"]*)"'::text)) STORED
);


--
-- Name: TABLE cagekit_audit; Type: COMMENT; Schema: public; Owner: -
--

COMMENT ON TABLE public.cagekit_audit IS 'cagekit audit log, format 1';


--
-- Data for Name: cagekit_audit; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.cagekit_audit (line) FROM stdin;
{"version":1,"seq":1,"time":"2026-12-29T03:23:12.994184Z","sandbox":"sb-9a87660f4f12c7f0","event":"created","backend":"landlock","policy":{"args":[],"audit":null,"backend":"auto","build_script":null,"call_timeout":"2min","command":null,"cpus":null,"deny_commands":["touch"],"deny_network":[],"deny_syscalls":[],"disk":"128MiB","docker_host":null,"docker_runtime":null,"docker_seccomp":null,"env":[],"env_passthrough":[],"files":{},"hide":[],"id":"sb-9a87660f4f12c7f0","idle_timeout":"30min","image":null,"labels":{"cagekit.tenant":"default"},"landlock_mode":"auto","lifetime":null,"max_output":"10MiB","memory":"256MiB","mounts":[],"network":null,"pinned_hosts":{},"processes":512,"profile":null,"rebuild":false,"require":[],"rootfs":null,"runsc":null,"secrets":{},"snapshot_store":"/tmp/cagekit-stored/plain/data/tenants/default/snapshots","tools":null,"workspace":null},"enforcement":{"cpus":{"detail":"`cpus` is not set","level":"absent"},"disk":{"detail":"128MiB of tmpfs for all private folders","level":"enforced"},"filesystem":{"detail":"mount namespace with a read-only system; Landlock ABI 9","level":"enforced"},"memory":{"detail":"256MiB by cgroup v1, with no swap; TCP buffers are left to the host's `tcp_mem`","level":"enforced"},"network":{"detail":"network namespace with only loopback","level":"enforced"},"process_isolation":{"detail":"user, PID, IPC, UTS and cgroup namespaces; no capabilities or new privileges","level":"enforced"},"processes":{"detail":"512 by cgroup v1","level":"enforced"},"syscalls":{"detail":"seccomp allowlist for x86_64","level":"enforced"}},"previous":null,"hash":"ab6cde4dda33726ccd14117a4088b1dbbfd8a2616783e9bf0ba9a92e648b4545"}
{"version":1,"seq":2,"time":"2026-12-29T03:23:13.026028Z","sandbox":"sb-9a87660f4f12c7f0","event":"call","tool":"shell_exec","arguments":{"command":"echo hello"},"decision":"allowed","previous":"ab6cde4dda33726ccd14117a4088b1dbbfd8a2616783e9bf0ba9a92e648b4545","hash":"fbe3af49cca4757b74273317c37abc3857f94ded732e15a094fa2939f851f2d5"}
{"version":1,"seq":3,"time":"2026-12-29T03:23:13.040514Z","sandbox":"sb-9a87660f4f12c7f0","event":"outcome","call":2,"tool":"shell_exec","duration_us":3868,"result":{"details":{"exit_code":0,"limit":null,"signal":null,"stderr_bytes":0,"stdout_bytes":6,"timed_out":false},"is_error":false},"previous":"fbe3af49cca4757b74273317c37abc3857f94ded732e15a094fa2939f851f2d5","hash":"0f0debeb144f123a17363f37ff004ff4c34cc97ba199dd7c0b6fe317a9c9ac4b"}
{"version":1,"seq":4,"time":"2026-12-29T03:23:13.047825Z","sandbox":"sb-9a87660f4f12c7f0","event":"call","tool":"shell_exec","arguments":{"command":"echo 'Grüße 世界 🦀   \\t \\\\ \\"'"},"decision":"allowed","previous":"0f0debeb144f123a17363f37ff004ff4c34cc97ba199dd7c0b6fe317a9c9ac4b","hash":"785cc61ae8549c434a00c9686a199bc00435f5673b80b3d145188651775fbe49"}
{"version":1,"seq":5,"time":"2026-12-29T03:23:13.057705Z","sandbox":"sb-9a87660f4f12c7f0","event":"outcome","call":4,"tool":"shell_exec","duration_us":5579,"result":{"details":{"exit_code":0,"limit":null,"signal":null,"stderr_bytes":0,"stdout_bytes":30,"timed_out":false},"is_error":false},"previous":"785cc61ae8549c434a00c9686a199bc00435f5673b80b3d145188651775fbe49","hash":"095ef5c0a9ae2875856e74bac1617a48df4da4a38e8341b4c407878370dc4a7e"}
{"version":1,"seq":6,"time":"2026-12-29T03:23:13.065829Z","sandbox":"sb-9a87660f4f12c7f0","event":"call","tool":"shell_exec","arguments":{"command":"touch refused"},"decision":"denied","reason":"\\"touch refused\\" matches the deny_commands pattern \\"touch\\"","previous":"095ef5c0a9ae2875856e74bac1617a48df4da4a38e8341b4c407878370dc4a7e","hash":"b2b3cf16a2cf4fd27cd4cbf62e0aba58d3fcd15d8e93ebb1201c5e2c920c6dac"}
{"version":1,"seq":7,"time":"2026-12-29T03:23:13.073091Z","sandbox":"sb-9a87660f4f12c7f0","event":"call","tool":"file_write","arguments":{"content":"a\\u0000b","path":"c.txt"},"decision":"allowed","previous":"b2b3cf16a2cf4fd27cd4cbf62e0aba58d3fcd15d8e93ebb1201c5e2c920c6dac","hash":"9df3ffa619e731b62d1ce1d441523e1e791dc64ac429073aa3d1f21c9a0a31a1"}
{"version":1,"seq":8,"time":"2026-12-29T03:23:13.078199Z","sandbox":"sb-9a87660f4f12c7f0","event":"outcome","call":7,"tool":"file_write","duration_us":2401,"result":{"details":{"bytes":3},"is_error":false},"previous":"9df3ffa619e731b62d1ce1d441523e1e791dc64ac429073aa3d1f21c9a0a31a1","hash":"15fab9df7dae242ecba2c263604464cdabc363c07bea344dc87bad61d327217b"}
{"version":1,"seq":9,"time":"2026-12-29T03:23:13.101087Z","sandbox":"sb-9a87660f4f12c7f0","event":"closed","reason":"requested","previous":"15fab9df7dae242ecba2c263604464cdabc363c07bea344dc87bad61d327217b","hash":"da036b0c6e4b27b941a14fdbba66171b7d15bc5c440871cbb6ffdba784230631"}
\.


--
-- Name: cagekit_audit cagekit_audit_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.cagekit_audit
    ADD CONSTRAINT cagekit_audit_pkey PRIMARY KEY (seq);


--
-- Name: cagekit_audit_by_sandbox; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX cagekit_audit_by_sandbox ON public.cagekit_audit USING btree (sandbox, seq);


--
-- PostgreSQL database dump complete
--


