// An official TypeScript MCP client, which test_mcp_typescript.py drives with one line of JSON for each step.
const [generation, target] = process.argv.slice(2);
const isOld = generation === "1";
const { Client } = require(isOld ? "@modelcontextprotocol/sdk/client/index.js" : "@modelcontextprotocol/client");

function transport({ url, headers, ...program }) {
  if (url) {
    const http = require(isOld ? "@modelcontextprotocol/sdk/client/streamableHttp.js" : "@modelcontextprotocol/client");
    return new http.StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } });
  }
  const stdio = require(isOld ? "@modelcontextprotocol/sdk/client/stdio.js" : "@modelcontextprotocol/client/stdio");
  return new stdio.StdioClientTransport(program);
}

async function main() {
  const heard = { questions: [], tools: null };
  let answer;
  const onChanged = (error, tools) => (heard.tools = tools?.map((tool) => tool.name));
  const client = new Client(
    { name: "test", version: "1" },
    {
      capabilities: { elicitation: { form: {} } },
      listChanged: { tools: { onChanged, debounceMs: 0 } },
      versionNegotiation: { mode: "auto" },
    },
  );
  const question = isOld ? require("@modelcontextprotocol/sdk/types.js").ElicitRequestSchema : "elicitation/create";
  client.setRequestHandler(question, (request) => {
    heard.questions.push(request.params);
    return answer;
  });
  await client.connect(transport(JSON.parse(target)));
  const steps = {
    protocol: () => client.getNegotiatedProtocolVersion?.() ?? "",
    list: () => client.listTools(),
    call: (request) => client.callTool(request),
    answer: (given) => (answer = given),
    heard: () => heard,
  };
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    const [step, argument] = JSON.parse(line);
    console.log(JSON.stringify(await steps[step](argument)));
  }
  await client.close();
}

main();
