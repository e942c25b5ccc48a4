// The board's replies, as src/protocol spells them, and the libraries' globals.

declare var Terminal: typeof import("@xterm/xterm").Terminal | undefined;
declare var FitAddon: typeof import("@xterm/addon-fit") | undefined;
declare var io: typeof import("socket.io-client").io | undefined;
declare var marked: typeof import("marked") | undefined;

type Child = Node | string | false | null | undefined | Child[];

interface Summary {
  id: string;
  slug: string;
  title: string;
  status: string | null;
}
interface Tile extends Summary {
  version: number;
  needsYou: string | null;
  doing: string | null;
  parentTaskId: string | null;
  labels: string[];
  pullNumber: number | null;
  costUsd: number | null;
}
interface BoardNews {
  project: string;
  launches: boolean;
  cursor: number;
  cards: Tile[];
}
interface Tokens {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
}
interface Attachment {
  name: string;
  bytes: number;
  url: string;
}
interface Service {
  name: string;
  state: string;
  restarts: number;
  log: string;
}
interface Port {
  port: number;
  process: string;
  url: string;
  public: boolean;
}
interface Session {
  id: string;
  role: string;
  live: boolean;
  ownAgent: boolean;
  state: { status: string; until?: number; screen?: string };
  services: Service[];
  ports: Port[];
}
type Standing =
  | { is: "waiting"; on: string }
  | { is: "green" | "closed" }
  | { is: "held"; reason: string }
  | { is: "failed"; failure: { stage: string; reason: string }; jobUrl: string | null }
  | { is: "merged"; commit: string };
interface Guide {
  overview: string;
  head: string;
  stale: boolean;
  sections: { title: string; explanation: string; files: string[] }[];
}
interface PullRequest {
  number: number | null;
  url: string | null;
  title: string;
  body: string;
  head: string;
  guide: Guide | null;
  review: { verdict: string; body: string; head: string } | null;
  standing: Standing;
  checks: { name: string; state: string; url: string | null; summary: string }[];
}
interface Card extends Summary {
  description: string;
  plan: string | null;
  agentMode: string | null;
  agentName: string | null;
  branch: string | null;
  baseBranch: string | null;
  parentTaskId: string | null;
  children: Summary[];
  after: string[];
  storyPoints: number | null;
  risk: string | null;
  tags: string[];
  labels: string[];
  question: string | null;
  pullRequest: PullRequest | null;
  factory?: { needsYou: string | null };
  attachments: Attachment[];
  sessions: Session[];
  costUsd: number | null;
  tokens: Tokens | null;
  queue: { id: string; text: string }[];
  needsYou: string | null;
  version: number;
}
interface Entry {
  cursor: number;
  at: number;
  author: string;
  event: { type: string; text?: string; name?: string; detail?: string };
}
interface Patch {
  text: string;
  cut: boolean;
}

interface Replies {
  watchBoard: BoardNews;
  watchCard: Card;
  timeline: Entry[];
  diff: Patch;
  openTerminal: Session;
  newCard: Card;
  say: Card;
  withdraw: Card;
  interrupt: Card;
  start: Card;
  build: Card;
  stop: Card;
  complete: Card;
  cancel: Card;
}

/** What one of a card's tabs shows. It lives until the signal that it was made with aborts. */
interface Panel {
  node: HTMLElement;
  update(card: Card): void;
}

/** What an open card needs to know of the board around it. */
interface BoardFacts {
  launches(): boolean;
  titleOf(id: string): string | undefined;
}
