// The types of the npm package `tapstone`.

/** One request as the test made it, and the answer that it got. */
export interface Call {
  method: string;
  path: string;
  query: Record<string, unknown>;
  /** The body: JSON, a form or multipart as an object, and other text as a string. */
  // biome-ignore lint/suspicious/noExplicitAny: a test knows the shape of its own requests
  request: any;
  status: number;
  /** This and the next three are empty unless it is a call to a model. */
  model: string | null;
  messages: { role: string; text: string }[];
  /** The answer, put together from its chunks. */
  text: string | null;
  tool_calls: { name: string; arguments: unknown }[];
  /** False if it has just been recorded. */
  replayed: boolean;
}

export interface StepOptions {
  /** How many calls the step answers: 1 by default, or `Infinity` for all the rest. */
  times?: number;
  /** Answer the requests whose path contains this text, and not the model calls. */
  path?: string;
}

/** Answers for the test's next model calls, in order. They need no recording, and a step that is not used fails the test. */
export interface Script {
  /** Answers with an error status, in the form of the API that was called. `retryAfter` is in seconds. */
  fail(status: number, options?: StepOptions & { retryAfter?: number; message?: string }): Promise<void>;
  /** Has the model say `text`. */
  answer(text: string, options?: StepOptions): Promise<void>;
  /** Has the model call a tool. */
  callTool(name: string, input?: object, options?: StepOptions & { text?: string }): Promise<void>;
  /** Sends nothing for `seconds`, and then `text`. */
  delay(seconds: number, text?: string, options?: StepOptions): Promise<void>;
  /** Breaks the connection after that many words of a stream, or in the middle of any other answer. */
  cut(after: number, text?: string, options?: StepOptions): Promise<void>;
}

type AddHook = (hook: (context: unknown) => Promise<void>) => unknown;

/** Call this in a set-up file, before any client is made. `runner` is the `vitest` or the `node:test` module. */
export function useRecordings(folder: string, runner: { beforeEach: AddHook; afterEach: AddHook }): Promise<void>;

/** The running test's calls so far. */
export function calls(): Promise<Call[]>;

export const script: Script;

declare global {
  /** Only jest's tests have this, from `tapstone/jest-environment`. */
  var tapstone: { calls: typeof calls; script: Script };
}
