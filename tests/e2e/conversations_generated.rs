//! 200 conversations that take turns, with all that makes them hard to tell apart.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::support::*;

const OPENINGS: [&str; 4] = ["Hi", "What can you do?", "Why is my build failing?", "Help me plan a trip."];
const FOLLOW_UPS: [&str; 4] = ["Go on.", "Why?", "Thanks!", "And then?"];
const WORDS: [&str; 12] =
    ["river", "stone", "lamp", "train", "paper", "cloud", "field", "glass", "bread", "chair", "north", "seven"];

#[derive(Clone, Default)]
struct Chat {
    /// Sub-agents get a number of their own.
    number: usize,
    system: String,
    history: Vec<Value>,
    /// The place in the log of the call whose answer the history ends with.
    previous: Option<usize>,
    turns_left: usize,
    user: Option<String>,
    has_clock: bool,
    /// How many messages it sends, if not all.
    window: Option<usize>,
    compacts: bool,
    has_tools: bool,
    /// The request that has to be sent next, as after a failure or a tool call.
    is_ready: bool,
}

struct Game {
    rng: fastrand::Rng,
    stand_in: StandIn,
    wire: Wire,
    /// For each call: its conversation, and the call before it.
    truth: Vec<(usize, Option<usize>)>,
}

impl Game {
    fn words(&mut self, count: usize) -> String {
        (0..count).map(|_| *self.rng.choice(&WORDS).unwrap()).collect::<Vec<_>>().join(" ")
    }

    fn send(&mut self, chat: &mut Chat, answer: Option<Value>) {
        let clock =
            if chat.has_clock { format!(" It is 12:{:02}.", self.truth.len() / 20 % 60) } else { String::new() };
        let first = chat.window.map_or(0, |window| chat.history.len().saturating_sub(window));
        let mut messages = vec![json!({"role": "system", "content": chat.system.clone() + &clock})];
        messages.extend_from_slice(&chat.history[first..]);
        let request = json!({"model": "m", "messages": messages, "user": chat.user});
        let (status, body) = match &answer {
            Some(answer) => (200, json!({"choices": [{"message": answer, "finish_reason": "stop"}]})),
            None => (503, json!({"error": "busy"})),
        };
        self.stand_in.call(&mut self.wire, "POST /v1/chat/completions", &request, status, &body);
        self.truth.push((chat.number, chat.previous));
        if let Some(answer) = answer {
            chat.history.push(answer);
            chat.previous = Some(self.truth.len() - 1);
        }
    }

    /// Returns a sub-agent, if it starts one.
    fn step(&mut self, chat: &mut Chat, next_number: usize) -> Option<Chat> {
        let is_opening = chat.history.is_empty();
        if !std::mem::take(&mut chat.is_ready) {
            if chat.compacts && chat.history.len() >= 6 {
                let summary = format!("<summary>{}</summary>", self.words(30));
                chat.history.push(json!({"role": "user", "content": "Summarize our conversation so far."}));
                self.send(chat, Some(json!({"role": "assistant", "content": summary})));
                let content = format!("Earlier we said: {}\nCarry on.", &summary[9..summary.len() - 10]);
                (chat.history, chat.is_ready) = (vec![json!({"role": "user", "content": content})], true);
                return None;
            }
            let own = self.words(5);
            let common = if is_opening { OPENINGS } else { FOLLOW_UPS }[self.rng.usize(..4)];
            chat.history.push(json!({"role": "user", "content": if self.rng.bool() { common } else { &own }}));
        }
        if chat.previous.is_some() && self.rng.usize(..12) == 0 {
            self.send(chat, None);
            chat.is_ready = true;
            return None;
        }
        chat.turns_left -= 1;
        if chat.has_tools && self.rng.usize(..3) == 0 {
            let id = format!("call_{:08x}", self.rng.u32(..));
            let tool = json!({"id": id, "function": {"name": "task", "arguments": "{\"goal\": \"look\"}"}});
            self.send(chat, Some(json!({"role": "assistant", "content": null, "tool_calls": [tool]})));
            chat.history.push(json!({"role": "tool", "tool_call_id": id, "content": "done"}));
            chat.is_ready = true;
            let helper =
                Chat { number: next_number, system: "You are a helper.".into(), turns_left: 2, ..Chat::default() };
            return Some(Chat { user: chat.user.clone(), ..helper }).filter(|_| self.rng.bool());
        }
        // Some answers are the same for everybody.
        let text = if !is_opening && self.rng.usize(..8) == 0 { "Done.".into() } else { self.words(12) };
        self.send(chat, Some(json!({"role": "assistant", "content": text})));
        None
    }
}

#[test]
fn no_link_is_wrong_and_few_are_missed() {
    for seed in 0..rounds(2, 40) {
        let home = Home::new();
        let stand_in = StandIn::new();
        let serve = home.serve(stand_in.address, "--quiet");
        let mut game = Game { rng: fastrand::Rng::with_seed(seed), wire: serve.connect(), stand_in, truth: Vec::new() };
        let rng = &mut game.rng;
        let new_chat = |number| Chat {
            number,
            system: "You are kind.".into(),
            turns_left: rng.usize(2..9),
            user: (number % 4 == 0).then(|| format!("user-{}", number % 20)),
            has_clock: rng.bool(),
            window: (number % 5 == 1).then(|| rng.usize(2..6)),
            compacts: number % 5 == 2,
            has_tools: number % 3 == 0,
            ..Chat::default()
        };
        let mut chats: Vec<Chat> = (0..200).map(new_chat).collect();
        let mut count = chats.len();
        while !chats.is_empty() {
            let at = game.rng.usize(..chats.len());
            let helper = game.step(&mut chats[at], count);
            count += usize::from(helper.is_some());
            chats.extend(helper);
            chats.retain(|chat| chat.turns_left > 0);
            // The index is built bit by bit, as beside a live run.
            if game.truth.len().is_multiple_of(400) {
                home.text("log -n 1");
            }
        }
        serve.stop();

        let log = home.log();
        assert_eq!(log.len(), game.truth.len());
        let place: HashMap<&Value, usize> = log.iter().map(|row| &row["id"]).zip(0..).collect();
        let mut links = 0;
        let mut missed = 0;
        for (row, &(number, previous)) in log.iter().zip(&game.truth) {
            assert_eq!(game.truth[place[&row["conversation"]]].0, number, "seed {seed}: {row}");
            let found = place.get(&row["previous"]).copied();
            assert!(found.is_none() || found == previous, "seed {seed}: {row}");
            links += usize::from(previous.is_some());
            missed += usize::from(found != previous);
        }
        println!("seed {seed}: {} calls in {count} conversations, {missed} of {links} links missed", log.len());
        assert!(links > 800 && missed * 50 < links, "seed {seed}: {missed} of {links} missed");
        std::fs::remove_dir_all(home.path("ledger/cache")).unwrap();
        assert_eq!(home.log(), log);
    }
}
