// Multiplies a pseudo-random stream by a count, and accumulates the products.
module top(input clock, input reset, output [7:0] level);
    reg [15:0] noise;
    reg [7:0] count;
    reg [23:0] total;

    always @(posedge clock) begin
        noise <= reset ? 16'd1 : {noise[14:0], noise[15] ^ noise[13] ^ noise[12] ^ noise[10]};
        count <= reset ? 8'd0 : count + 8'd1;
        total <= reset ? 24'd0 : total + noise[7:0] * count;
    end

    assign level = total[23:16];
endmodule
