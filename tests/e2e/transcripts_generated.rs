//! Whatever is changed between two turns, the transcript shows it.

use serde_json::{Value, json};

use crate::support::*;

const TURNS: usize = 40;

/// A request in no vendor's form. Each text holds a number, which a change replaces.
#[derive(Clone)]
struct Request {
    model: u32,
    system: u32,
    tool: u32,
    seed: u32,
    image: u32,
    /// Each turn is a question, an answer that calls a tool, that call's argument, and its result.
    history: Vec<[u32; 4]>,
    question: u32,
}

/// Text that makes a request long enough to be stored in chunks.
fn padding(seed: u32) -> String {
    text(&noise(seed.into(), 6000)).replace(|letter: char| !letter.is_ascii_lowercase(), " ")
}

fn answer_blocks([_, said, argument, _]: [u32; 4]) -> Value {
    json!([{"type": "text", "text": format!("This answer is long enough to be nobody else's: n{said}.")},
        {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {"at": format!("n{argument}.")}}])
}

impl Request {
    fn body(&self, turn: usize) -> Value {
        let image = json!({"type": "image", "source": {"type": "base64", "data": format!("{:08}", self.image)}});
        let mut messages = vec![json!({"role": "user", "content": [image]})];
        for (place, &[asked, _, _, result]) in self.history.iter().enumerate() {
            messages.push(json!({"role": "user", "content": format!("n{asked}.")}));
            messages.push(json!({"role": "assistant", "content": answer_blocks(self.history[place])}));
            let content = format!("{} n{result}. {}", padding(place as u32), padding(1000 + place as u32));
            messages.push(json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": content}]}));
        }
        messages.push(json!({"role": "user", "content": format!("n{}.", self.question)}));
        let billing = format!("x-anthropic-billing-header: cc_version=2.1; cch={:x};", 0xabc * turn);
        let system =
            json!([{"text": billing}, {"text": format!("{} At most n{}. {}", padding(1), self.system, padding(2))}]);
        let tools = json!([{"name": "look", "description": format!("n{}.", self.tool)}]);
        json!({"model": format!("n{}.", self.model), "messages": messages, "system": system, "tools": tools, "seed": format!("n{}.", self.seed)})
    }
}

/// Changes one thing, and returns what the transcript must then say.
fn change(request: &mut Request, random: &mut fastrand::Rng, fresh: u32) -> Option<String> {
    let turns = request.history.len();
    let (place, value) = match random.u8(..9) {
        0 => (&mut request.model, fresh),
        1 => (&mut request.system, fresh),
        2 if request.system != 0 => (&mut request.system, 0),
        3 => (&mut request.tool, fresh),
        4 => (&mut request.seed, fresh),
        5 => {
            request.image = fresh;
            return Some("message 2 (user)".into());
        }
        6 | 7 if turns > 1 => (&mut request.history[random.usize(..turns - 1)][random.usize(..4)], fresh),
        _ => return None,
    };
    *place = value;
    Some(format!("n{value}."))
}

#[test]
fn each_change_is_shown_with_its_turn_and_nothing_else_is_called_one() {
    for seed in 0..rounds(3, 40) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (home, stand_in) = (Home::new(), StandIn::new());
        let serve = home.serve(stand_in.address, "--quiet");
        let mut wire = serve.connect();
        let mut request = Request { model: 0, system: 0, tool: 0, seed: 0, image: 0, history: Vec::new(), question: 1 };
        let mut expected = vec![(None, false)];
        for turn in 0..TURNS {
            let number = 10 * (turn as u32 + 1);
            let step = [request.question, number, number + 1, number + 2];
            let answer = json!({"type": "message", "content": answer_blocks(step)});
            stand_in.call(&mut wire, "POST /v1/messages\nX-Session-Id: s", &request.body(turn), 200, &answer);
            let is_retry = turn > 0 && random.u8(..4) == 0;
            if !is_retry {
                request.history.push(step);
                request.question = number + 3;
            }
            expected.push((change(&mut request, &mut random, number + 4), is_retry));
        }
        serve.stop();

        let transcript = home.json("show --conversation last")["transcript"].take();
        let printed = home.text("show --conversation last");
        assert_eq!(transcript.as_array().unwrap().len(), TURNS, "seed {seed}");
        for ((turn, (change, is_retry)), printed) in
            transcript.as_array().unwrap().iter().zip(expected).zip(printed.split("\n== turn ").skip(1))
        {
            let changes = turn["changes"].as_array().unwrap();
            let context = format!("seed {seed}, turn {}: {changes:?}", turn["number"]);
            assert_eq!(changes.len(), usize::from(change.is_some()), "{context}");
            assert_eq!(turn["relation"] == "repeats", is_retry && change.is_none(), "{context}");
            if let Some(change) = change {
                assert!(printed.split_once("[changed: ").is_some_and(|(_, rest)| rest.contains(&change)), "{context}");
            }
            let new =
                turn["messages"].as_array().unwrap().iter().filter(|message| message["is_change"] == false).count();
            assert_eq!(new, if turn["number"] == 1 { 3 } else { 2 * usize::from(!is_retry) }, "{context}");
        }
    }
}
