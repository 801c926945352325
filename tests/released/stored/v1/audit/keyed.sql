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
{"version":1,"seq":1,"time":"2026-12-29T03:23:14.214031Z","sandbox":"sb-c157359a0a2b8101","event":"created","backend":"landlock","policy":{"args":[],"audit":null,"backend":"auto","build_script":null,"call_timeout":"2min","command":null,"cpus":null,"deny_commands":["touch"],"deny_network":[],"deny_syscalls":[],"disk":"128MiB","docker_host":null,"docker_runtime":null,"docker_seccomp":null,"env":[],"env_passthrough":[],"files":{},"hide":[],"id":"sb-c157359a0a2b8101","idle_timeout":"30min","image":null,"labels":{"cagekit.tenant":"default"},"landlock_mode":"auto","lifetime":null,"max_output":"10MiB","memory":"256MiB","mounts":[],"network":null,"pinned_hosts":{},"processes":512,"profile":null,"rebuild":false,"require":[],"rootfs":null,"runsc":null,"secrets":{},"snapshot_store":"/tmp/cagekit-stored/keyed/data/tenants/default/snapshots","tools":null,"workspace":null},"enforcement":{"cpus":{"detail":"`cpus` is not set","level":"absent"},"disk":{"detail":"128MiB of tmpfs for all private folders","level":"enforced"},"filesystem":{"detail":"mount namespace with a read-only system; Landlock ABI 9","level":"enforced"},"memory":{"detail":"256MiB by cgroup v1, with no swap; TCP buffers are left to the host's `tcp_mem`","level":"enforced"},"network":{"detail":"network namespace with only loopback","level":"enforced"},"process_isolation":{"detail":"user, PID, IPC, UTS and cgroup namespaces; no capabilities or new privileges","level":"enforced"},"processes":{"detail":"512 by cgroup v1","level":"enforced"},"syscalls":{"detail":"seccomp allowlist for x86_64","level":"enforced"}},"previous":null,"key_id":"79ba1a878c17d281","hash":"8c951b1799204a72582c96a3be216f196660b623c691f5bbad8047e369ef2d61"}
{"version":1,"seq":2,"time":"2026-12-29T03:23:14.225577Z","sandbox":"sb-c157359a0a2b8101","event":"call","tool":"shell_exec","arguments":{"command":"echo hello"},"decision":"allowed","previous":"8c951b1799204a72582c96a3be216f196660b623c691f5bbad8047e369ef2d61","key_id":"79ba1a878c17d281","hash":"50ac3bfe607b3334c4859ce2b36b99e7cc6ac2a516df41e8e0fdf2e94c532dfb"}
{"version":1,"seq":3,"time":"2026-12-29T03:23:14.234112Z","sandbox":"sb-c157359a0a2b8101","event":"outcome","call":2,"tool":"shell_exec","duration_us":2429,"result":{"details":{"exit_code":0,"limit":null,"signal":null,"stderr_bytes":0,"stdout_bytes":6,"timed_out":false},"is_error":false},"previous":"50ac3bfe607b3334c4859ce2b36b99e7cc6ac2a516df41e8e0fdf2e94c532dfb","key_id":"79ba1a878c17d281","hash":"6e40a9f96547be850aa09d2b4a928d7fd097dc147740f1d18f552ce7d257e053"}
{"version":1,"seq":4,"time":"2026-12-29T03:23:14.244362Z","sandbox":"sb-c157359a0a2b8101","event":"call","tool":"shell_exec","arguments":{"command":"echo 'Grüße 世界 🦀   \\t \\\\ \\"'"},"decision":"allowed","previous":"6e40a9f96547be850aa09d2b4a928d7fd097dc147740f1d18f552ce7d257e053","key_id":"79ba1a878c17d281","hash":"34343dfbb5f0f786ce31506648ebbd1f4f1708b0aac9b2b5fa184f084ec2d503"}
{"version":1,"seq":5,"time":"2026-12-29T03:23:14.249917Z","sandbox":"sb-c157359a0a2b8101","event":"outcome","call":4,"tool":"shell_exec","duration_us":2282,"result":{"details":{"exit_code":0,"limit":null,"signal":null,"stderr_bytes":0,"stdout_bytes":30,"timed_out":false},"is_error":false},"previous":"34343dfbb5f0f786ce31506648ebbd1f4f1708b0aac9b2b5fa184f084ec2d503","key_id":"79ba1a878c17d281","hash":"ce4d4124477666ce9d51d2e0c38e3f73276a39bf46e0a5718bd5ff6201040e12"}
{"version":1,"seq":6,"time":"2026-12-29T03:23:14.261614Z","sandbox":"sb-c157359a0a2b8101","event":"call","tool":"shell_exec","arguments":{"command":"touch refused"},"decision":"denied","reason":"\\"touch refused\\" matches the deny_commands pattern \\"touch\\"","previous":"ce4d4124477666ce9d51d2e0c38e3f73276a39bf46e0a5718bd5ff6201040e12","key_id":"79ba1a878c17d281","hash":"0ccdaed9adaaffb6841b804254b97119314a641593ce121f7ea70445cca0ce6c"}
{"version":1,"seq":7,"time":"2026-12-29T03:23:14.268255Z","sandbox":"sb-c157359a0a2b8101","event":"call","tool":"file_write","arguments":{"content":"a\\u0000b","path":"c.txt"},"decision":"allowed","previous":"0ccdaed9adaaffb6841b804254b97119314a641593ce121f7ea70445cca0ce6c","key_id":"79ba1a878c17d281","hash":"a82bdabf409318812d76a5a484f5fc75527cac3ca6cb8b1f3c42833ca41e9e28"}
{"version":1,"seq":8,"time":"2026-12-29T03:23:14.272530Z","sandbox":"sb-c157359a0a2b8101","event":"outcome","call":7,"tool":"file_write","duration_us":542,"result":{"details":{"bytes":3},"is_error":false},"previous":"a82bdabf409318812d76a5a484f5fc75527cac3ca6cb8b1f3c42833ca41e9e28","key_id":"79ba1a878c17d281","hash":"06dc3604f89bbec4e27790ac675c3aa28cbb0bbc32bb59d0cf5666854b6acd20"}
{"version":1,"seq":9,"time":"2026-12-29T03:23:14.281128Z","sandbox":"sb-c157359a0a2b8101","event":"closed","reason":"requested","previous":"06dc3604f89bbec4e27790ac675c3aa28cbb0bbc32bb59d0cf5666854b6acd20","key_id":"79ba1a878c17d281","hash":"7bb5ea61f6192569241b31801acd426408c5eaeea6dc5e737b13db852f689b07"}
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


