"""The scripted server with SGLang's own endpoints, in the shapes of its version 1.0.1."""

import json

from support.scripted_server import EOS, Handler, Quirks, ScriptedServer, decode, ranked


class ScriptedSglang(ScriptedServer):
    def __init__(self, *, graphs="full", replays=True, metrics=True, info=None, **script):
        super().__init__(**script)
        self.RequestHandlerClass = SglangHandler
        self.steps, self.metrics = 0, metrics
        self.passes = "decode_cuda_graph" if replays else "decode_none"
        self.info = {"version": "1.0.1", "max_req_input_len": 4090, "device": "cuda"}
        self.info |= {"cuda_graph_config": {"decode": {"backend": graphs}}, "random_seed": id(self)}
        self.info |= {"incremental_streaming_output": True, **(info or {})}

    def facts(self, path, body):
        match path:
            case "/server_info":
                return self.info
            case "/model_info":
                return {"model_path": "org/scripted"}
            case "/detokenize":
                kept = [i for i in body["tokens"] if i != EOS or not body["skip_special_tokens"]]
                return {"text": decode(kept)}
            case "/metrics":
                line = f'sglang:cuda_graph_passes_total{{mode="{self.passes}",tp_rank="0"}}'
                return f"{line} {self.steps}.0" if self.metrics else None
        return super().facts(path, body)


def entries(token):
    return [[logprob, i, None] for i, logprob in ranked(token).items()]


class SglangHandler(Handler):
    def route(self, body):
        if self.path != "/generate":
            return super().route(body)
        if "logprob_start_len" in body:
            tops = [entries(token) for token in body["input_ids"][body["logprob_start_len"] :]]
            own = [[None, *tops[0][0][1:]], *(top[0] for top in tops[1:])]
            meta = {"input_token_logprobs": own, "input_top_logprobs": [None, *tops[1:]]}
            meta["finish_reason"] = {"type": "length"}
            return self.whole(200, {"text": "y", "output_ids": [121], "meta_info": meta})
        step, events = self.events(body)
        if body["stream"]:
            return self.stream([*map(json.dumps, events), "[DONE]"], step)
        return self.whole(200, events[0])

    def events(self, body):
        server, params, prompt = self.server, body["sampling_params"], decode(body["input_ids"])
        step: Quirks = server.step_for(body, prompt)
        answer = server.answer(
            {**body, **params, "max_tokens": params["max_new_tokens"]}, prompt, step
        )
        server.steps += len(answer.ids) - 1
        finish = {"type": answer.finish_reason}
        finish |= {"matched": answer.stop or EOS} if answer.finish_reason == "stop" else {}
        texts = [decode([i]) * (i != EOS or params["no_stop_trim"]) for i in answer.ids]
        size, events = 1 if body["stream"] else len(texts), []
        for at in range(0, len(texts), size):
            ids = answer.ids[at : at + size]
            meta = {"finish_reason": None, "completion_tokens": at + len(ids)}
            meta |= {"prompt_tokens": answer.prompt_tokens, "cached_tokens": answer.cached_tokens}
            if body.get("return_logprob"):
                meta["output_token_logprobs"] = [[step.logprobs, i, None] for i in ids]
                meta["output_top_logprobs"] = [entries(i)[:1] for i in ids]
            events.append(
                {"text": "".join(texts[at : at + size]), "output_ids": ids, "meta_info": meta}
            )
        events[-1]["meta_info"]["finish_reason"] = finish | step.last_choice
        return step, events
