/* The time that services take over requests, from when bytes arrive, are read and are sent. No payload is read.
 *
 * On an accepted stream socket, an exchange is some reads and then some sends. That is a request and its
 * answer only while the two sides take turns, so whatever breaks the turns is counted and not timed.
 * These are not timed: more arrives before the answer, or pings of HTTP/2's size keep being answered; an answer
 * goes on for over 100 ms, or after a gap of 20 ms; it takes over a second, unless the connection's last 100
 * were quick; a thread sleeps on a request and answers when another client wakes it; the connection closes first.
 */
#include "co_re.h"
#include "shared.h"

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define SOCK_STREAM 1
#define IPPROTO_TCP 6
#define TCP_ESTABLISHED 1
#define TCP_LISTEN 10
#define MSG_PEEK 0x2
#define MSG_ERRQUEUE 0x2000
#define TASK_UNINTERRUPTIBLE 0x2

#define MS 1000000ULL
#define SAME_MOMENT_NS (MS / 10) /* a send is seen after it has ended, when the client may have replied */
#define ANSWER_GAP_NS (20 * MS) /* between the sends of one answer */
#define ANSWER_SPAN_NS (100 * MS) /* from its first send to its last */
#define LONG_POLL_NS (1000 * MS)
#define PARKED_NS MS
#define GIVEN_UP_NS (10 * MS) /* a goodbye needs no answer, and the close follows it sooner */
#define HABIT 4
#define HANDSHAKE_EXCHANGES 2 /* TLS sends out of turn in these */
#define TRUSTED_EXCHANGES 100 /* so what goes wrong once in as many cannot move a p99 */
#define MAX_DOUBT (10 * TRUSTED_EXCHANGES)
#define SPREAD_POINTS 8
#define PING_BYTES 17 /* HTTP/2 frames */
#define WINDOW_UPDATE_BYTES 13

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct sock_common {
	u16 skc_family;
	volatile unsigned char skc_state;
};
struct sk_buff_head {
	u32 qlen;
};
struct sock {
	struct sock_common __sk_common;
	struct sk_buff_head sk_receive_queue;
	u32 sk_max_ack_backlog;
	u16 sk_type;
	u16 sk_protocol;
};
struct tcp_sock {
	u32 copied_seq;
};
struct unix_address {
	struct {
		struct {
			int counter;
		} refs;
	} refcnt;
};
struct unix_sock {
	struct unix_address *addr;
};
#pragma clang attribute pop

enum phase { IDLE, HANDLING, ANSWERING };

struct connection {
	/* What has arrived and is not yet read. */
	u64 first_unread_ns;
	u64 last_unread_ns;
	u32 unread_arrivals;
	u32 copied_seq;
	/* The exchange. */
	u64 began_ns;
	u64 last_arrival_ns;
	u64 read_ns;
	u64 first_send_ns;
	u64 last_send_ns;
	u64 timed_ns; /* what the histogram holds for it, or 0 */
	u32 arrivals;
	u32 reader_pid;
	u32 reader_sleeps;
	u32 first_send_bytes;
	u16 slot;
	u16 phase;
	/* Its past. */
	u16 exchanges; /* up to TRUSTED_EXCHANGES */
	u16 quick_exchanges; /* since the last long one, likewise */
	u16 doubt;
	u16 was_long;
	u16 parkings; /* this and the next are scores of `is_habit` */
	u16 pings;
};

struct serving_task {
	u64 cgroups; /* the css_set that `tag` was found for */
	u32 pid;
	u32 tag;
	u32 generation;
	u32 served_at; /* its count of sleeps, when it last read from an accepted socket */
	u32 called_at; /* and from any other */
	u32 stalls; /* its uninterruptible waits: page faults, the disk, the kernel's locks */
};

MAP(settings, MAP_ARRAY, u32, struct probe_settings, 1);
MAP(workloads, MAP_HASH, u64, u32, MAX_WORKLOADS);
MAP(tasks, MAP_ARRAY, u32, struct serving_task, TASK_SLOTS);
GROWING_MAP(totals, MAP_HASH, u32, struct requests, MAX_WORKLOADS); /* the agent adds the services' slots */
GROWING_MAP(connections, MAP_SOCKET_STORAGE, int, struct connection, 0); /* each ends with its socket */
MAP(unnamed, MAP_HASH, u64, u64, MAX_UNNAMED); /* requests read outside all workloads, by cgroup id */

static __always_inline u32 *find_workload(u64 *id) { return bpf_map_lookup_elem(&workloads, id); }

#include "common.h"

/* Each power of two is cut into REQUEST_STEPS equal parts.
 *
 * A global function is verified once. Inlined, its paths multiply past what Linux 6.12's verifier will follow.
 */
__attribute__((noinline)) int count(struct fine_histogram *histogram, u64 ns, long weight)
{
	u32 octave = bucket_of(ns), bucket;
	u64 step = ((ns * REQUEST_STEPS / 1000) >> octave) - REQUEST_STEPS;

	if (step >= REQUEST_STEPS)
		step = octave ? REQUEST_STEPS - 1 : 0;
	bucket = octave * REQUEST_STEPS + step;
	OPAQUE(bucket);
	if (histogram && bucket < BUCKETS * REQUEST_STEPS) {
		__sync_fetch_and_add(&histogram->counts[bucket], weight);
		__sync_fetch_and_add(&histogram->ns, weight * ns);
	}
	return 0;
}

/* An accepted TCP socket inherits its listener's backlog, and a Unix one shares its listener's address. */
static __always_inline int is_accepted(struct sock *sk)
{
	u16 family = sk->__sk_common.skc_family;

	if (sk->sk_type != SOCK_STREAM || sk->__sk_common.skc_state == TCP_LISTEN)
		return 0;
	if (family == AF_INET || family == AF_INET6)
		return sk->sk_max_ack_backlog != 0;
	if (family != AF_UNIX || !HAS(((struct unix_sock *)sk)->addr))
		return 0;
	struct unix_address *address = PEEK(((struct unix_sock *)sk)->addr);

	return address && PEEK(address->refcnt.refs.counter) > 1;
}

static __always_inline struct requests *totals_of(u32 slot) { return bpf_map_lookup_elem(&totals, &slot); }

static __always_inline struct serving_task *state_of(u32 pid)
{
	u32 at = pid & (TASK_SLOTS - 1);

	return bpf_map_lookup_elem(&tasks, &at);
}

/* How often a thread has waited for new work. In a stall it is still at the same work. */
static __always_inline u32 sleeps_of(struct task_struct *task, struct serving_task *state)
{
	return task->nvcsw - state->stalls;
}

SEC("tp_btf/sk_data_ready")
int sw_arrival(u64 *args)
{
	struct sock *sk = (struct sock *)args[0];

	if (!is_accepted(sk))
		return 0;
	struct connection *connection = bpf_sk_storage_get(&connections, sk, 0, BPF_CREATE_STORAGE);

	if (!connection)
		return 0;
	u64 now_ns = bpf_ktime_get_ns();
	u32 copied_seq = sk->sk_protocol == IPPROTO_TCP ? PEEK(((struct tcp_sock *)sk)->copied_seq) : 0;

	if (copied_seq != connection->copied_seq) /* splice(2) reads unseen */
		connection->unread_arrivals = 0;
	if (!connection->unread_arrivals)
		connection->first_unread_ns = now_ns;
	connection->copied_seq = copied_seq;
	connection->last_unread_ns = now_ns;
	__sync_fetch_and_add(&connection->unread_arrivals, 1);
	if (!*(volatile u32 *)&sk->sk_receive_queue.qlen) /* a reader on another CPU has been quicker */
		connection->unread_arrivals = 0;
	return 0;
}

/* Arrivals between the first and the last are taken to have come evenly. */
static __always_inline void count_queue_waits(struct requests *its, u64 first_ns, u64 last_ns, u32 arrivals, u64 now_ns)
{
	u32 points = arrivals < SPREAD_POINTS ? arrivals : SPREAD_POINTS;
	u64 apart_ns = points > 1 ? (last_ns - first_ns) / (points - 1) : 0;

	for (u32 point = 0; point < SPREAD_POINTS && point < points; point++)
		count(&its->queue, now_ns - first_ns - point * apart_ns, (arrivals + point) / points);
}

static __always_inline void count_unnamed(struct css_set *cgroups, u32 cgroup_v1)
{
	u64 id = cgroup_number(cgroup_of_task(cgroups, cgroup_v1)), zero = 0;
	u64 *requests = find_or_add(&unnamed, &id, &zero);

	if (requests)
		__sync_fetch_and_add(requests, 1);
}

/* One break of the turns is forgiven; two within TRUSTED_EXCHANGES end the connection's timing for a while. */
static __always_inline void raise_doubt(struct connection *connection)
{
	if (connection->doubt < MAX_DOUBT)
		connection->doubt += TRUSTED_EXCHANGES;
}

/* What was timed as a whole answer was not. */
static __always_inline void retract(struct requests *its, struct connection *connection)
{
	if (connection->timed_ns) {
		count(&its->turnaround, connection->timed_ns, -1);
		__sync_fetch_and_add(&its->unclear, 1);
		connection->timed_ns = 0;
	}
}

/* True for the second of two events in close succession, and for those that follow them. */
static __always_inline int is_habit(u16 *score, int has_happened)
{
	if (has_happened)
		*score += *score < 8 * HABIT ? HABIT : 0;
	else if (*score)
		--*score;
	return has_happened && *score > 3 * HABIT / 2;
}

/* A request that its client has given up on was among the slowest. */
static __always_inline void on_close(struct sock *sk)
{
	struct connection *connection = bpf_sk_storage_get(&connections, sk, 0, 0);
	struct requests *its = connection && connection->phase == HANDLING ? totals_of(connection->slot) : 0;

	if (its && bpf_ktime_get_ns() - connection->read_ns > GIVEN_UP_NS) {
		__sync_fetch_and_add(&its->unclear, 1);
		connection->phase = IDLE;
	}
}

SEC("tp_btf/inet_sock_set_state")
int sw_tcp_state(u64 *args)
{
	if ((int)args[1] == TCP_ESTABLISHED)
		on_close((struct sock *)args[0]);
	return 0;
}

/* gRPC pings as a request comes in, and the reply looks like a request. TLS adds 22, 24 or 29 bytes to each. */
static __always_inline int is_reply_to_ping(u32 sent_bytes, u32 read_bytes)
{
	u32 added = read_bytes - PING_BYTES;

	return (added == 0 || added == 22 || added == 24 || added == 29) &&
	       (sent_bytes == read_bytes || sent_bytes == read_bytes + WINDOW_UPDATE_BYTES);
}

SEC("tp_btf/sock_recv_length")
int sw_read(u64 *args)
{
	struct sock *sk = (struct sock *)args[0];
	int bytes = args[1], flags = args[2];

	if (!bytes && sk->__sk_common.skc_family == AF_UNIX)
		on_close(sk);
	if (bytes <= 0 || flags & (MSG_PEEK | MSG_ERRQUEUE))
		return 0;
	struct task_struct *task = bpf_get_current_task_btf();
	u32 pid = task->pid, only = 0;
	struct serving_task *state = state_of(pid);
	struct connection *connection = bpf_sk_storage_get(&connections, sk, 0, 0);
	struct probe_settings *now = bpf_map_lookup_elem(&settings, &only);
	struct css_set *cgroups = task->cgroups;

	if (!state || !now)
		return 0;
	u32 sleeps = sleeps_of(task, state);

	if (!connection) {
		state->called_at = sleeps;
		return 0;
	}
	state->served_at = sleeps;
	if (state->pid != pid || state->cgroups != (u64)cgroups || state->generation != now->generation) {
		state->pid = pid;
		state->generation = now->generation;
		state->cgroups = (u64)cgroups;
		state->tag = tag_of_task(cgroups, now->cgroup_v1);
	}
	u32 arrivals = connection->unread_arrivals, slot = TAG_SLOT(state->tag);
	u64 first_ns = connection->first_unread_ns, last_ns = connection->last_unread_ns;
	struct requests *its = slot ? totals_of(slot) : 0;

	connection->unread_arrivals = 0;
	if (!its) {
		connection->phase = IDLE;
		connection->slot = 0;
		if (!slot && arrivals)
			count_unnamed(cgroups, now->cgroup_v1);
		return 0;
	}
	u64 now_ns = bpf_ktime_get_ns();

	if (first_ns > last_ns || last_ns > now_ns) /* they were being written */
		arrivals = 0;
	count_queue_waits(its, first_ns, last_ns, arrivals, now_ns);
	if (connection->phase != HANDLING) {
		if (is_habit(&connection->pings, is_reply_to_ping(connection->first_send_bytes, bytes))) {
			retract(its, connection);
			raise_doubt(connection); /* one chance match in a long while is forgiven too */
		}
		connection->phase = HANDLING;
		connection->began_ns = arrivals ? first_ns : 0; /* it came with an earlier request */
		connection->arrivals = 0;
		connection->timed_ns = 0;
	}
	if (arrivals) {
		connection->arrivals += arrivals;
		connection->last_arrival_ns = last_ns;
	}
	connection->slot = slot;
	connection->read_ns = now_ns;
	connection->reader_pid = pid;
	connection->reader_sleeps = sleeps;
	return 0;
}

/* The thread slept on the request, and now that another client has woken it, answers. That is BRPOP, or
 * a slow request in a busy event loop.
 */
static __always_inline int was_parked(struct connection *connection, u64 now_ns)
{
	if (now_ns - connection->read_ns < PARKED_NS)
		return 0;
	struct task_struct *task = bpf_get_current_task_btf();
	u32 pid = task->pid;
	struct serving_task *state = state_of(pid);

	if (!state || connection->reader_pid != pid)
		return 0;
	u32 sleeps = sleeps_of(task, state);

	return connection->reader_sleeps != sleeps && state->served_at == sleeps && state->called_at != sleeps;
}

static __always_inline int has_overlap(struct connection *connection, u64 now_ns)
{
	u64 apart_ns = connection->last_arrival_ns - connection->began_ns;

	return !connection->began_ns ||
	       (apart_ns > SAME_MOMENT_NS && apart_ns > (now_ns - connection->began_ns) / 8) ||
	       (connection->unread_arrivals && connection->first_unread_ns + SAME_MOMENT_NS < now_ns);
}

static __always_inline void begin_answer(struct requests *its, struct connection *connection, u64 now_ns)
{
	u32 requests = connection->arrivals ?: 1;
	int is_new = connection->exchanges < HANDSHAKE_EXCHANGES;
	int is_long = now_ns - connection->read_ns > LONG_POLL_NS, was_long = connection->was_long;
	int is_trusted = connection->quick_exchanges >= TRUSTED_EXCHANGES;
	int overlaps = !is_new && has_overlap(connection, now_ns);
	int is_parked = was_parked(connection, now_ns), parks = is_habit(&connection->parkings, is_parked);

	if (is_new && connection->began_ns)
		connection->began_ns = connection->last_arrival_ns;
	connection->exchanges += connection->exchanges < TRUSTED_EXCHANGES;
	connection->quick_exchanges = is_long ? 0 : connection->quick_exchanges + !is_trusted;
	connection->was_long = is_long;
	if (overlaps)
		raise_doubt(connection);
	else if (connection->doubt)
		connection->doubt--;

	if (connection->doubt > TRUSTED_EXCHANGES || (is_long && was_long) || !connection->began_ns || parks) {
		__sync_fetch_and_add(&its->untimed, requests);
	} else if (overlaps || is_parked || (is_long && !is_trusted)) {
		__sync_fetch_and_add(&its->unclear, requests);
	} else {
		connection->timed_ns = now_ns - connection->began_ns;
		count(&its->turnaround, connection->timed_ns, 1);
	}
}

/* A request is counted at its first send, since none says that it is the last. Later ones move it. */
SEC("tp_btf/sock_send_length")
int sw_send(u64 *args)
{
	int bytes = args[1];
	struct connection *connection = bytes > 0 ? bpf_sk_storage_get(&connections, (void *)args[0], 0, 0) : 0;
	struct requests *its = connection && connection->phase != IDLE ? totals_of(connection->slot) : 0;

	if (!its)
		return 0;
	u64 now_ns = bpf_ktime_get_ns();

	if (connection->phase == HANDLING) {
		begin_answer(its, connection, now_ns);
		connection->phase = ANSWERING;
		connection->first_send_ns = now_ns;
		connection->first_send_bytes = bytes;
	} else if (now_ns - connection->last_send_ns > ANSWER_GAP_NS ||
		   now_ns - connection->first_send_ns > ANSWER_SPAN_NS) {
		retract(its, connection);
		raise_doubt(connection);
		connection->phase = IDLE;
	} else if (connection->timed_ns) {
		count(&its->turnaround, connection->timed_ns, -1);
		connection->timed_ns = now_ns - connection->began_ns;
		count(&its->turnaround, connection->timed_ns, 1);
	}
	connection->last_send_ns = now_ns;
	return 0;
}

/* Keep it last: an old kernel should fail on a tracepoint that it lacks, not on the fourth argument of this. */
SEC("tp_btf/sched_switch")
int sw_stall(u64 *args)
{
	int is_preempted = args[0] & 1;

	if (is_preempted || !(args[3] & TASK_UNINTERRUPTIBLE))
		return 0;
	u32 pid = ((struct task_struct *)args[1])->pid;
	struct serving_task *state = state_of(pid);

	if (state && state->pid == pid)
		state->stalls++;
	return 0;
}
