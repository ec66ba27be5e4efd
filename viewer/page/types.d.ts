// The JSON that the page is given, as far as the page reads it. Only tsc uses this file.

/** What `h` and `fill` take as content. */
type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | (() => unknown) | Record<string, string>>;

interface EntryBase {
  seq: number;
  time: string;
}

interface Exchange extends EntryBase {
  type: "exchange";
  id: string;
  outcome: string;
  method: string | null;
  url: string | null;
  origin: string | null;
  session: string | null;
  status: number | null;
  failure: string | null;
  model: string | null;
  streamed: boolean | null;
  duration_micros: number | null;
  first_token_micros: number | null;
  input_tokens: number | null;
  output_tokens: number | null;
  finish_reason: string | null;
  erased: string | null;
  replayed: boolean;
  excerpt?: string | null;
}

interface Gap extends EntryBase {
  type: "gap";
  until: string;
  reason: string;
  exchanges: number | null;
}

interface OtherEvent extends EntryBase {
  type: "event";
  operation: string;
  evidence_class: string;
}

type Entry = Exchange | Gap | OtherEvent;

/** An entry with all that its tabs show. */
type Shown = Entry & Detail;

interface Detail {
  events: LedgerEvent[];
  event_count: number;
  heads: (Head | null)[];
  /** For each read of the response, its time in microseconds and its size in bytes. */
  arrivals: [number, number][] | null;
  call: Call | null;
  before?: TurnBefore | null;
  websocket_messages?: SocketMessage[] | null;
  socket_message_count: number | null;
  problem?: string | null;
  unreadable?: string;
}

type Head = { problem: string } | { problem?: undefined; text: string; masked: boolean; decoded: boolean };

interface Call {
  model: string | null;
  messages: Message[];
  answer: Message | null;
  tools: unknown[];
  settings: Record<string, unknown>;
  alternatives: Record<string, string>;
  embeddings: { count: number; dimensions: number } | null;
  request_problem: string | null;
}

interface Message {
  role: string;
  text: string;
  reasoning: string;
  answers: string | null;
  images: MessageImage[];
  tool_calls: { name: string; arguments: unknown }[];
  other_parts: string[];
}

interface MessageImage {
  source: string | null;
  media_type: string | null;
  bytes: number | null;
  url: string | null;
}

interface SocketMessage {
  from: string;
  kind: string | null;
  after_micros: number;
  byte_count: number;
  text: string | null;
  problem: string | null;
}

interface TurnBefore {
  seq: number;
  id: string;
  resent: number;
  changes: Change[];
  change_count: number;
}

interface Change {
  path: string;
  before?: unknown;
  after?: unknown;
}

interface LedgerEvent {
  seq: number | null;
  time: string;
  event_identity: string;
  operation: string;
  actor: string;
  evidence_class: string;
  collection_status: string;
  facts: unknown;
  relationships: { kind: string; target: string }[];
  artifacts: Artifact[];
  custody: Custody[] | null;
}

interface Artifact {
  role: string;
  content_identity: string;
  byte_count: number;
  is_input: boolean;
  check: string;
  custody: Custody[] | null;
}

interface Custody {
  action: string;
  actor: string | null;
  recorded_at: string;
}

interface BodyPage {
  text: string;
  hex: string;
  length: number;
  codings: string[];
  next: number | null;
}

interface Preview {
  text: string | null;
  model: string | null;
}

interface State {
  name: string;
  head: { seq: number; record_hash: string };
  recording?: boolean;
  exported?: boolean;
  interrupted?: number;
  damage?: number | null;
  erasures?: number;
}

interface Verification {
  ok: boolean;
  record_count: number;
  artifact_count: number;
  dimensions: Record<string, string>;
  violations: Violation[];
  unsettled: string[];
  notes: string[];
  signatures: { fingerprint: string }[];
}

interface Violation {
  code: string;
  message: string;
  seq_or_line: number | null;
  file: string | null;
}

interface Group {
  name: string | null;
  calls: number;
  failures: number;
  input_tokens: number;
  output_tokens: number;
  first_token_micros: { median: number; p95: number } | null;
}

interface Stats {
  models: { calls: number; failures: number; gaps: number; groups: Group[] };
  days: Group[];
}

/** The answer to each question that `ask` takes. */
interface Answers {
  state: State;
  stats: Stats;
  verify: Verification;
  entries: { entries: Entry[]; more?: boolean };
  exchange: Shown;
  preview: Preview;
  bytes: BodyPage | null;
}

type Query = Record<string, string>;

/** The data inside a saved page. */
interface Saved {
  state: State;
  stats: Stats;
  entries: Entry[];
  details: Record<string, Shown & { inherited?: number; preview: Preview; bytes: (BodyPage | null)[] }>;
}
