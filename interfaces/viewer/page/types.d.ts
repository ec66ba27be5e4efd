// The JSON that the page is given, as far as the page reads it. Only tsc uses this file.

type Tag = import("./dom.js").Tag;
type Instance = import("./dom.js").Instance;
type Slot = [key: string, child: string | Tag | import("./dom.js").Widget];
/** What `h` and `draw` take as content. */
type Child = Slot[1] | number | false | null | undefined | Child[];
type Attributes = Record<
  string,
  string | number | boolean | null | undefined | ((event: Event) => unknown) | Record<string, string>
>;

/** Fetches an answer. It is given the answer before, and may show a part of the new one early. */
type Load<T> = (before: T | undefined, show: (soFar: T) => void) => Promise<T>;

interface AwaitedOptions {
  /** When this changes, another answer is wanted at once. */
  subject?: unknown;
  /** When this changes, the same answer may have changed. */
  version?: unknown;
  meanwhile?: string;
  failure?: (reason: string) => Child;
}

interface Bar {
  label: string;
  values: number[];
  remark?: string | null;
  onclick?: () => void;
}

interface Unseen {
  unseen_messages: number;
  unseen_characters: number;
  doubtful_characters: [number, number];
}

interface Timeline {
  model_micros: number;
  waiting_micros: number;
  tool_micros: number;
  user_micros: number;
}

interface ContextItem {
  part: string;
  name: string;
  tokens: number;
  estimated: boolean;
}

interface ContextTurn {
  number: number;
  cache_miss: string | null;
  parts: Record<string, number>;
}

interface Context {
  input_tokens: number | null;
  context_window: number | null;
  context: ContextItem[];
  totals: { part: string; tokens: number; cost_usd: number | null }[];
  turns: ContextTurn[];
  unused_tools: string[];
}

interface SentSecrets {
  first_sent: Record<string, number>;
  only_latest: number | null;
}

interface BodyField {
  name: string;
  file_name: string | null;
  media_type: string | null;
  byte_count: number;
  text: string | null;
  image: string | null;
}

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
  remote_host: string | null;
  input_tokens: number | null;
  output_tokens: number | null;
  finish_reason: string | null;
  erased: string | null;
  in_store: boolean;
  replayed: boolean;
  excerpt?: string | null;
  conversation: string | null;
  gist: string | null;
  client: string | null;
  user: string | null;
  cached_input_tokens: number | null;
  cost_usd: number | null;
  socket_calls: number | null;
  warnings: string[];
  waited_micros: number | null;
  load_micros: number | null;
  prompt_micros: number | null;
  generation_micros: number | null;
  is_interrupted: boolean;
  is_altered: boolean;
  was_stopped: boolean;
}

interface Conversation extends EntryBase {
  type: "conversation";
  id: string;
  until: string;
  question: string | null;
  turns: number;
  models: string[];
  input_tokens: number;
  output_tokens: number;
  calls_without_counts: number;
  cost_usd: number | null;
  unpriced_calls: number;
  local_calls: number;
  failed_tools: number;
  failures: number;
  stopped: number;
  warnings: Record<string, number>;
  is_running: boolean;
  erased_turns: number;
  timeline: Timeline;
  cache_hit_rate: number | null;
  is_interrupted: boolean;
  is_altered: boolean;
  user: string | null;
  app: string | null;
  session: string | null;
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
type Row = Entry | Conversation;

interface Page {
  entries: Row[];
  more: boolean;
  /** What a search could not read. */
  unsearched?: string | null;
}

interface Found {
  is_neighbour?: boolean;
  seq: number;
}

interface Warning {
  warning: string;
  message: string;
  difference: object | null;
  pieces: Piece[];
  caused_by: string[];
}

interface InputChange {
  part: string;
  kind: string;
  before: string | null;
  after: string | null;
}

interface Turn extends Unseen {
  number: number;
  exchange: Exchange;
  thread: number;
  relation: string;
  changes: InputChange[];
  messages: Message[];
  answer: Message | null;
  input_tokens: number | null;
  output_tokens: number | null;
  duration_micros: number | null;
  warnings: Warning[];
  timeline: Timeline;
  heard_at: string | null;
  problem: string | null;
  tool_call: string | null;
  question: string | null;
  is_interrupted: boolean;
  is_altered: boolean;
  was_stopped: boolean;
}

interface Activity {
  unknown_outcomes: number;
  commands: string[];
  files_changed: string[];
  files_read: string[];
  is_cut: boolean;
}

interface Transcript {
  conversation: Conversation;
  turns: Turn[];
  more: boolean;
  activity: Activity;
}

/** An entry with all that its tabs show. */
type Shown = Entry & Detail;

interface Detail extends Unseen {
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
  warning_details: Warning[];
  tokens_per_second: number | null;
  heard_at: string | null;
}

type Head = { problem: string } | { problem?: undefined; text: string; masked: boolean; decoded: boolean };

interface Call {
  model: string | null;
  messages: Message[];
  answer: Message | null;
  listed_tools: ListedTool[];
  listed_settings: Field[];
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
  markdown: MarkdownNode[] | null;
  tool_calls: ToolCall[];
  tool_results: (ToolResult & { tool_name: string | null })[];
  tool_name: string | null;
  has_failed: boolean;
  /** The turn and the place of the call that it answers. */
  result_of?: [number, number] | null;
  other_parts: string[];
  other: string[];
}

interface MessageOptions {
  isAnswer?: boolean;
  isRunning?: boolean;
  isUnseen?: boolean;
  /** How much of its start the model never saw. */
  cut?: Unseen;
  results?: Message[];
}

type MarkdownNode = string | { kind: string; detail?: string; children: MarkdownNode[] };

interface Field {
  name: string;
  text: string;
}

interface ListedTool {
  name: string;
  description: string;
  json: string;
}

interface ToolCall {
  name: string;
  fields: Field[];
  json: string;
  edit: string | null;
}

interface ToolResult {
  text: string;
  has_failed: boolean;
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
  resent: number;
}

interface Piece {
  kind: "same" | "removed" | "added" | "note";
  text: string;
}

interface Diff {
  seq: number;
  id: string;
  is_turn_before: boolean;
  changes: { path: string; pieces: Piece[] }[];
  change_count: number;
}

interface Run {
  totals: Group;
  turns: Turn[];
  is_cut: boolean;
}

interface Pair {
  places: (number | null)[];
  is_same_answer: boolean | null;
  is_unfinished: boolean;
  pieces: Piece[];
}

interface Comparison {
  runs: Run[];
  pairs: Pair[];
}

interface Pause {
  at_micros: number;
  micros: number;
  bytes: number;
  is_last: boolean;
  text: string;
}

interface Timing {
  reads: number;
  median_micros: number | null;
  longest_micros: number | null;
  pause_count: number;
  pauses: Pause[];
  rest: string;
}

interface LedgerEvent {
  seq: number | null;
  time: string;
  event_identity: string;
  operation: string;
  actor: string;
  evidence_class: string;
  collection_status: string;
  facts: { declared_actor?: string | null };
  facts_json: string;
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
}

interface ReadableBody {
  form: string;
  text: string;
  length: number;
  decoded_from: string[];
  fields: BodyField[];
  problem: string | null;
  is_cut: boolean;
}

/** The start of a body, in the form in which it is drawn. */
interface BodyText {
  body: ReadableBody;
  form: string;
  text: string;
  isCut: boolean;
}

interface State {
  name: string;
  head: { seq: number; record_hash: string } | null;
  has_conversations: boolean;

  is_empty?: boolean;
  shows_only_totals?: boolean;
  now?: string;
  listening?: string | null;
  recording?: boolean;
  exported?: boolean;
  interrupted?: number;
  damage?: number | null;
  erasures?: number;
}

interface ReportedGap {
  seq: number;
  from: string | null;
  until: string | null;
  reason: string;
}

interface Verification {
  ok: boolean;
  record_count: number;
  artifact_count: number;
  dimensions: Record<string, string>;
  violations: Violation[];
  violations_not_listed: number;
  checked_at: string;
  head: { seq: number } | null;
  gaps: ReportedGap[];
  erasures: unknown[];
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
  model_digest: string | null;
  calls: number;
  failures: number;
  stopped: number;
  input_tokens: number;
  output_tokens: number;
  calls_without_counts: number;
  cost_usd: number | null;
  unpriced_calls: number;
  local_calls: number;
  warnings: Record<string, number>;
  cache_hit_rate: number | null;
  cache_misses: Record<string, { lost_tokens: number }>;
  first_token_micros: { median: number } | null;
  tokens_per_second: { median: number } | null;
}

type ChartPart = Record<"calls" | "tokens" | "cost", number>;

interface Chart {
  names: (string | null)[];
  bars: ChartPart[][];
}

interface Overview {
  models: Group & { gaps: number; other_exchanges: number; groups: Group[] };
  users: Group[];
  erased: number;
  last_erased: number | null;
  step: string;
  starts: string[];
  by_model: Chart;
  by_user: Chart;
}

/** The answer to each question that `ask` takes. */
interface Answers {
  state: State;
  overview: Overview;
  verify: Verification;
  entries: Page;
  conversations: Page;
  conversation: Conversation;
  transcript: Transcript;
  answer: Pick<Turn, "answer" | "heard_at">;
  context: Context | null;
  secrets: SentSecrets;
  "secrets-in-rows": Record<string, number>;
  sessions: string[];
  comparison: Comparison;
  find: Found;
  exchange: Shown;
  timing: Timing;
  diff: Diff | null;
  body: ReadableBody | null;
  bytes: BodyPage | null;
  artifact: ReadableBody;
}

type Query = Record<string, string>;

type SavedEntry = Shown & {
  inherited?: number;
  bytes: (BodyPage | null)[];
  bodies: (ReadableBody | null)[];
  timing: Timing;
  diff: Diff | null;
};

/** The data inside a saved page. */
interface Saved {
  state: State;
  overview: Overview;
  entries: Entry[];
  details: Record<string, SavedEntry>;
  transcripts: Record<string, Transcript[]>;
  contexts: Record<string, Context | null>;
  search: { texts: string[]; ranges: Record<string, [number, number][]> };
}

/** The view, the filters by their names, and what is open. */
interface Address {
  view: string;
  [name: string]: string | undefined;
}

/** Where the reader is in the pane. */
interface Place {
  key: string;
  top: number;
  /** The screen has loaded and is at its starting point, or the reader has moved. */
  isSettled: boolean;
  /** The end of a growing screen is kept in view. */
  isFollowing: boolean;
  /** Which occurrence of the phrase is in view, or -1. */
  match: number;
}

interface PageState {
  address: Address;
  ledger: State | null;
  /** The latest verdict on the whole record. */
  verification: Verification | null;
  list: import("./list.js").List | null;
  /** Counts the changes to the ledger. */
  version: number;
  /** By how many milliseconds the server's clock is ahead of the browser's. */
  clockLead: number;
  /** What the reader opened, chose or scrolled to, by the path of each widget or screen. */
  // biome-ignore lint/suspicious/noExplicitAny: Each widget knows the type of its own choice.
  choices: Map<string, any>;
  place: Place;
  /** Set while something typed is not yet in the address. */
  typingTimer: number | undefined;
  scrollTimer: number | undefined;
  /** Secrets are shown as they were sent. */
  reveals: boolean;
  /** A secret was masked in some answer. */
  hasMasked: boolean;
}
